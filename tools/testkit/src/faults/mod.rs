//! The fault suite: numbered events flow through real processes while those, their disk or their
//! Kafka are broken. Then every event that got 202 must have reached its subscribers.

mod cluster;
mod cuts;
mod disk;
mod embedded;
mod load;
mod outage;
mod replicas;
mod report;
mod restore;
mod run;
mod sink;
mod tally;

pub use cluster::{Cluster, LogMark, Settings};
pub use cuts::kafka_cuts;
pub use embedded::{embedded, embedded_without_syncs};
pub use outage::kafka_outage;
pub use replicas::{Layout, kafka};
pub use report::{Report, table};
pub use restore::restores;
pub use run::Plan;
