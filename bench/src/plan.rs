//! What a run does.

use std::time::Duration;

use anyhow::{Result, ensure};

const MAX_RATE: u64 = 10_000_000;
const MAX_CONNECTIONS: u64 = 10_000;
const MAX_DATA_BYTES: usize = 64 << 20;
const MAX_FAN_OUT: u64 = 1_000;
const MAX_TRIGGERS: u64 = 1_000_000;
const MAX_PHASE: Duration = Duration::from_secs(24 * 3600);
/// Events sent and not yet delivered that a run keeps track of.
pub(crate) const MAX_OUTSTANDING: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Plan {
    pub load: Load,
    pub routing: Routing,
    pub data_bytes: usize,
    /// Left out of rates, latencies and CPU. Its losses and errors still count.
    pub warm_up: Duration,
    pub duration: Duration,
    /// How long after the run an event may still arrive before it counts as lost.
    pub drain: Duration,
    /// Processes whose CPU and memory are measured, with their descendants.
    pub pids: Vec<u32>,
    /// PEM certificates to trust for the Broker, besides the system's roots.
    pub authorities: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// Events are due on a fixed schedule, however slowly the Broker answers.
    ConstantRate { per_second: u64 },
    /// Each connection sends as soon as it has an answer, while fewer than `window` events are
    /// undelivered.
    ClosedLoop { connections: u64, window: u64 },
}

/// Events take `types` types in turn, and each type has `fan_out` Triggers.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub types: u64,
    pub fan_out: u64,
    /// The Triggers are those of [`Routing::triggers`], so a delivery's path shows whether it was
    /// routed correctly. Otherwise paths only tell one Trigger from another.
    pub check_paths: bool,
}

impl Routing {
    /// The event type that each Trigger must match, and the path of its subscriber.
    pub fn triggers(self) -> impl Iterator<Item = (String, String)> {
        (0..self.types).flat_map(move |index| {
            (0..self.fan_out).map(move |copy| (event_type(index), format!("/{index}/{copy}")))
        })
    }

    pub(crate) fn type_of(self, number: u64) -> u64 {
        number % self.types
    }

    pub(crate) fn allows(self, number: u64, path: &str) -> bool {
        let index = || path.split('/').nth(1)?.parse().ok();
        !self.check_paths || index() == Some(self.type_of(number))
    }
}

pub(crate) fn event_type(index: u64) -> String {
    format!("dev.switchyard.bench.{index}")
}

impl Plan {
    pub fn check(&self) -> Result<()> {
        match self.load {
            Load::ConstantRate { per_second } => within("the rate", per_second, MAX_RATE)?,
            Load::ClosedLoop { connections, window } => {
                within("the number of connections", connections, MAX_CONNECTIONS)?;
                within("the window", window, MAX_OUTSTANDING)?;
                ensure!(
                    window >= connections,
                    "the window must be at least the number of connections"
                );
            }
        }
        let Routing { types, fan_out, .. } = self.routing;
        within("the fan-out", fan_out, MAX_FAN_OUT)?;
        within("the number of Triggers", types.saturating_mul(fan_out), MAX_TRIGGERS)?;
        ensure!(
            self.data_bytes <= MAX_DATA_BYTES,
            "the size must be at most {MAX_DATA_BYTES} bytes"
        );
        ensure!(!self.duration.is_zero(), "the duration must be more than zero");
        ensure!(!self.drain.is_zero(), "the time to drain must be more than zero");
        ensure!(
            self.warm_up.max(self.duration).max(self.drain) <= MAX_PHASE,
            "warm-up, duration and drain must each be at most {} seconds",
            MAX_PHASE.as_secs()
        );
        crate::usage::sample(&self.pids).map(drop)
    }
}

pub(crate) fn within(what: &str, value: u64, max: u64) -> Result<()> {
    ensure!((1..=max).contains(&value), "{what} must be from 1 to {max}, not {value}");
    Ok(())
}
