//! What only Kafka can show: several processes, and topics that others touch.

mod fixture;
mod groups;
mod topics;
