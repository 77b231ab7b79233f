//! Keeping the log short while a fault lasts.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Lets a repeating message through once every [`Throttle::PERIOD`].
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const PERIOD: Duration = Duration::from_secs(10);

    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let Ok(mut last) = self.0.lock() else { return true };
        let allowed = last.is_none_or(|at| at.elapsed() >= Self::PERIOD);
        if allowed {
            *last = Some(Instant::now());
        }
        allowed
    }
}
