//! The control plane on the embedded log, driven through its API.

mod api;
mod brokers;
mod destinations;
mod faults;
mod guests;
mod manifests;
mod nodes;
mod pacing;
mod policies;
mod quotas;
mod rig;
mod route_bytes;
mod rules;
mod status;
mod tenants;
mod triggers;
mod watches;
