//! Running the `switchyard` binary as real processes.

mod child;
mod consumer_group;
mod installation;
mod interrupt;
mod kafka;
mod kcat;
mod kubernetes;
mod node;
mod ports;
mod suite;
mod turns;

pub use child::{Output, Process};
pub use consumer_group::ConsumerGroup;
pub use installation::{Backend, Installation};
pub use interrupt::on_interrupt;
pub use kafka::Kafka;
pub use kcat::{Kcat, Record};
pub use kubernetes::{Crds, Kubernetes};
pub use node::Node;
pub use ports::free_ports;
pub use suite::expect_nothing_left;
pub use turns::{exclusive, shared};
