//! Where events, checkpoints and control state are kept: the [`Storage`] trait, ledgers on top of
//! it, and the embedded back end.

mod cut;
pub mod embedded;
mod error;
pub mod fuzz;
mod journal;
pub mod ledger;
mod log;
mod ownership;
mod partitioner;
mod placement;
mod replicas;

pub use cut::{Cut, Found, with_epochs};
pub use error::{Result, StorageError};
pub use journal::{Journal, Leadership, MAX_JOURNAL_ENTRY};
pub use log::Storage;
pub use ownership::{Checkpoints, Grant, HeadReader, Membership};
pub use partitioner::partition_of;
pub use placement::{Place, Placements};
pub use replicas::Replica;
