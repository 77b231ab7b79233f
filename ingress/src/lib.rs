//! HTTP in: route, validate, append, answer.

mod address;
mod answer;
mod body;
mod handler;
mod limits;
mod rejection;
mod server;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use switchyard_event::http::HeaderEncoding;
use switchyard_routing::{Intake, Routes, Sinks};

pub use server::serve;

/// What the ingress needs of the rest of the process.
pub struct Ingress {
    pub routes: Routes,
    pub intake: Intake,
    pub sinks: Sinks,
    pub header_encoding: HeaderEncoding,
    /// What `/readyz` reports. Events are accepted either way.
    pub ready: Arc<AtomicBool>,
}
