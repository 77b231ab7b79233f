//! Whom to trust, and the TLS handshake.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(super) const ALPN_HTTP2: &[u8] = b"h2";

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Trusts `ca_certs` besides the system's roots.
pub(super) fn trusting(ca_certs: Option<&str>) -> Result<ClientConfig, String> {
    let mut roots = SYSTEM_ROOTS.clone();
    for certificate in CertificateDer::pem_slice_iter(ca_certs.unwrap_or_default().as_bytes()) {
        let certificate = certificate.map_err(|error| format!("CACerts is not PEM: {error}"))?;
        roots.add(certificate).map_err(|error| format!("CACerts is not usable: {error}"))?;
    }
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange but is far quicker to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub(super) fn new(trust: Arc<ClientConfig>, host: &str) -> Result<Self, String> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| format!("no certificate can name {host}: {error}"))?;
        Ok(Self { connector: trust.into(), name })
    }

    pub(super) async fn handshake(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.connector.connect(self.name.clone(), tcp).await
    }
}
