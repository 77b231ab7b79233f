//! Takes events from the Brokers' logs to subscribers.
//!
//! The `engine` decides and does no I/O; a `worker` per Broker feeds it and carries out its
//! actions; `delivery` makes one attempt; the `supervisor` hands partitions to workers. A
//! `source` brings records in from a topic.

mod budget;
mod checkpoint;
mod clock;
pub mod dead_letters;
mod delivery;
mod engine;
mod failure;
pub mod fuzz;
mod metrics;
pub mod positions;
#[cfg(test)]
mod seeds;
mod shares;
mod source;
pub mod standing;
mod supervisor;
pub mod traffic;
mod worker;

pub use supervisor::Dispatcher;
