//! HTTP in: route, validate, append, answer.

mod address;
mod admission;
mod answer;
mod body;
mod connections;
mod handler;
mod limits;
mod metrics;
mod plain;
mod rejection;
mod server;
mod traced;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use switchyard_auth::identity::Authenticator;
use switchyard_auth::tls::Acceptor;
use switchyard_event::http::HeaderEncoding;
use switchyard_intake::Intake;
use switchyard_revisions::Routes;

pub use connections::ConnectionLimits;
pub use plain::fuzz::request as fuzz_request;
pub use server::serve;

/// What the ingress needs of the rest of the process.
pub struct Ingress {
    pub routes: Routes,
    pub intake: Intake,
    /// `None` if no token can be checked.
    pub authenticator: Option<Authenticator>,
    /// Even for a route that lets anyone send, as one from a controller without the flag does.
    pub requires_tokens: bool,
    pub header_encoding: HeaderEncoding,
    pub tls: Acceptor,
    pub connections: ConnectionLimits,
    /// What `/readyz` reports. Events are accepted either way.
    pub ready: Arc<AtomicBool>,
}
