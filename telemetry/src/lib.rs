//! Logs and metrics. Each crate declares its own metrics through [`counter`].

mod log_fields;
mod logs;
mod metrics;

pub use logs::{Throttle, init_logs};
pub use metrics::{Counter, CounterFamily, counter, render_metrics};
