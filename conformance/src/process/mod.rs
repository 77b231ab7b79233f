//! Running the `switchyard` binary as real processes.

mod child;
mod installation;
mod kafka;
mod node;
mod turns;

pub use child::{Output, Process};
pub use installation::{Backend, Installation};
pub use kafka::Kafka;
pub use node::Node;
pub use turns::{exclusive, shared};
