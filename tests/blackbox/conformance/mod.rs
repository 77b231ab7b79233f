//! `switchyard conformance`: our installations pass it, and wrong Brokers do not.

mod checks;
mod wrong_brokers;
