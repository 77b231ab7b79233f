//! Log output, and keeping it short while a fault lasts.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;

use crate::log_fields::EscapedFields;

/// Sends logs to standard error. `filter` is a level or a list such as `warn,switchyard=debug`.
pub fn init_logs(filter: &str) -> Result<(), String> {
    // kube warns of each failed try at a watch; we report the same faults, throttled.
    let filter = EnvFilter::try_new(format!("kube_runtime=error,{filter}"))
        .map_err(|error| format!("invalid log level {filter:?}: {error}"))?;
    tracing_subscriber::fmt()
        .fmt_fields(EscapedFields)
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .try_init()
        .map_err(|error| error.to_string())
}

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
