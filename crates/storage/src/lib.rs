//! Where events, checkpoints and control state are kept: the embedded log or Kafka, behind
//! [`Storage`].

mod cut;
pub mod embedded;
mod error;
pub mod fuzz;
mod journal;
pub mod kafka;
pub mod ledger;
mod log;
mod ownership;
mod partitioner;
mod placement;
mod replicas;

pub use cut::{Cut, Found, LeaderEpoch, Position, is_topic_id, may_be_same_log, with_epochs};
pub use error::{Result, StorageError};
pub use journal::{Journal, Leadership, MAX_JOURNAL_ENTRY};
pub use log::{Batch, LogInfo, LogSpec, NewRecord, NoEvent, Offset, Record, Storage};
pub use ownership::{Checkpoints, Grant, HeadReader, Membership};
pub use placement::{Placement, Placements, qualified_log, topic_of};
pub use replicas::{FIRST_READER_VERSION, READER_VERSION, ReaderVersion, Replica};
