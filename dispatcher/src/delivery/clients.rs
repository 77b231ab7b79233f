//! Pooled HTTP clients, one for each set of trusted certificates.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// The most that a response's status line and headers may take.
const MAX_RESPONSE_HEAD: usize = 128 * 1024;

pub(super) type Client =
    hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Default)]
pub(crate) struct Clients(DashMap<Option<String>, Weak<Client>>);

impl Clients {
    /// The client that trusts `ca_certs` besides the system's roots.
    pub(super) fn trusting(&self, ca_certs: &Option<String>) -> Result<Arc<Client>, String> {
        if let Some(client) = self.0.get(ca_certs).and_then(|known| known.upgrade()) {
            return Ok(client);
        }
        let client = Arc::new(build(ca_certs.as_deref())?);
        self.0.retain(|_, client| client.strong_count() > 0);
        self.0.insert(ca_certs.clone(), Arc::downgrade(&client));
        Ok(client)
    }
}

fn build(ca_certs: Option<&str>) -> Result<Client, String> {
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
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_all_versions()
        .wrap_connector(tcp);
    Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(MAX_RESPONSE_HEAD)
        .build(connector))
}
