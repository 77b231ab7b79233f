//! Black-box tests of the `switchyard` binary, on the embedded log and on Apache Kafka.
//!
//! Kafka tests need `KAFKA_BOOTSTRAP`, and kcat on the `PATH`: see `scripts/services`.
//! `CHECKS=part,part` runs only the conformance checks whose names contain one of the parts.

#[macro_use]
mod scenario;

mod checks;
mod cli;
mod crashes;
mod explain;
mod kafka;
mod limits;
mod manifests;
mod metrics_router;
mod restarts;
mod routing;
mod sdk;
