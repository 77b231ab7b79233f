//! TLS for our listeners, and trust for our clients.

mod acceptor;
mod authority;
mod certificate;
mod handshakes;
mod stream;
mod trust;

pub use self::acceptor::{Acceptor, PLAIN_TEXT_REFUSAL, PlainText};
pub use self::authority::Authority;
pub use self::certificate::ServingCertificate;
pub use self::stream::Stream;
pub use self::trust::{certificates_in, client_config, read_authorities, roots};

#[allow(deprecated, reason = "ring is the only provider built in")]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
