//! The load generator behind `switchyard bench`.
//!
//! It is both ends of a Broker: it posts events to the Broker's URL and runs the subscriber that
//! the Broker's Triggers point at, so it can time each event and see which never arrive.

mod backlog;
mod events;
pub mod floor;
mod latency;
mod load;
mod neighbours;
mod pace;
mod plan;
pub mod plot;
mod report;
mod run;
mod search;
mod sender;
mod subscriber;
mod thread;
mod tracker;
mod usage;
mod watch;

pub use backlog::{Backlog, Drained};
pub use latency::Latency;
pub use neighbours::{Broken, Neighbours};
pub use plan::{Load, Plan, Routing};
pub use report::{Counts, Report, StoredSource};
pub use run::run;
pub use search::{Search, Trial, find_rate};
pub use sender::connector;
pub use usage::{MEBIBYTE, Sample, Usage};
pub use watch::{Phase, Progress, Second};
