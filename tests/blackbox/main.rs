//! Black-box tests of the `switchyard` binary, on the embedded log and on Apache Kafka.
//!
//! Kafka tests need `KAFKA_BOOTSTRAP`, and kcat on the `PATH`: see `scripts/services`.
//! `CHECKS=part,part` runs only the conformance checks whose names contain one of the parts.
//! `FULL_SIZE=1` runs the scenarios under load at sizes that need a release build, and
//! `SWITCHYARD_BIN=PATH` tests that binary in place of the one just built.

#[macro_use]
mod scenario;

mod admin;
mod alone;
mod authentication;
mod bounds;
mod checks;
mod cli;
mod clusters;
mod console;
mod crashes;
mod explain;
mod faults;
mod fleet;
mod hopeless;
mod install;
mod isolation;
mod kafka;
mod knative_parity;
mod kubectl;
mod kubernetes;
mod limits;
mod load;
mod log_cuts;
mod loops;
mod manifests;
mod metrics;
mod metrics_router;
mod moves;
mod operations;
mod ordering;
mod own_storage;
mod pacing;
mod quotas;
mod redrive;
mod replicas;
mod restarts;
mod restores;
mod routing;
mod sdk;
mod secrets;
mod sight;
mod spellings;
mod status;
mod subscribers;
mod takeover;
mod tls;
mod tokens;
mod topics;
mod traces;
mod upgrade;
mod waits;
mod wire;
mod wrong_brokers;
