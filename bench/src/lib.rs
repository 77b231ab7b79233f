//! The load generator behind `switchyard bench`.
//!
//! It is both ends of a Broker: it posts events to the Broker's URL and runs the subscriber that
//! the Broker's Triggers point at, so it can time each event and see which never arrive.

mod backlog;
mod ids;
mod load;
mod neighbours;
mod plan;
mod report;
mod run;
mod sender;
mod subscriber;
mod thread;
mod tracker;
mod usage;

pub use backlog::{Backlog, Drained};
pub use neighbours::{Broken, Neighbours};
pub use plan::{Load, Plan, Routing};
pub use report::{Counts, Latency, Report, Usage};
pub use run::run;
pub use sender::connector;
