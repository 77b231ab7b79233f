//! The certificate that our listeners present, kept in step with its files.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use switchyard_runtime::off_thread;

use super::pem::read_certified_key;

/// Polling sees every way to replace a file, the kubelet's swap of a symbolic link included.
pub(super) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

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
        tokio::spawn(keep_reloading(Arc::downgrade(&certificate)));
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

async fn keep_reloading(certificate: Weak<ServingCertificate>) {
    let mut reported = None;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let Some(certificate) = certificate.upgrade() else { return };
        let problem = off_thread(move || certificate.reload()).await.err();
        if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(%cause, "keeping the previous TLS certificate");
        }
        reported = problem;
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

impl fmt::Debug for ServingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServingCertificate").field(&self.chain).finish()
    }
}
