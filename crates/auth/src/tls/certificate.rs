//! The certificate that our listeners present, kept in step with its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use switchyard_runtime::off_thread;

use super::pem::read_certified_key;

/// Polling sees every way to replace a file, the kubelet's swap of a symbolic link included.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct ServingCertificate {
    chain: PathBuf,
    key: PathBuf,
    current: ArcSwap<CertifiedKey>,
}

impl ServingCertificate {
    /// Reads the pair now, and again for as long as it is in use.
    pub fn follow(chain: PathBuf, key: PathBuf) -> Result<Arc<Self>, String> {
        let current = ArcSwap::from_pointee(read_certified_key(&chain, &key)?);
        let certificate = Arc::new(Self { chain, key, current });
        let in_use = Arc::downgrade(&certificate);
        tokio::spawn(keep_reloading("TLS certificate", move || Some(in_use.upgrade()?.reload())));
        Ok(certificate)
    }

    fn reload(&self) -> Result<(), String> {
        let loaded = read_certified_key(&self.chain, &self.key)?;
        if loaded.cert != self.current.load().cert {
            self.current.store(Arc::new(loaded));
            tracing::info!(file = %self.chain.display(), "serving a new TLS certificate");
        }
        Ok(())
    }
}

/// Calls `reload` at each interval until it gives `None`. A problem that lasts is logged once.
pub(super) async fn keep_reloading(
    what: &str,
    reload: impl Fn() -> Option<Result<(), String>> + Clone + Send + 'static,
) {
    let mut reported = None;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let Some(problem) = off_thread(reload.clone()).await.map(Result::err) else { return };
        if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(%cause, "keeping the previous {what}");
        }
        reported = problem;
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}
