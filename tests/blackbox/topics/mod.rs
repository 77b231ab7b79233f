//! KafkaSink and KafkaSource, with kcat at the other end of each topic.

mod groups;
mod keys;
mod kills;
mod router;
mod security;
mod sharing;
mod sinks;
mod sources;
mod trouble;

use switchyard_testkit::topics::{SINKS, SOURCES, all_ready, sink, to, trigger_to};
pub(crate) use switchyard_testkit::topics::{creating_sink, source};

pub(crate) use self::security::logins::Login;
