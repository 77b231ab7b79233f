//! The certificate that our listeners present, kept in step with its files.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::trust::read_pem;

/// Polling sees every way to replace a file, the kubelet's swap of a symbolic link included.
pub(super) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct ServingCertificate {
    files: Files,
    current: ArcSwap<CertifiedKey>,
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
}

impl ServingCertificate {
    /// Reads the pair now, and again for as long as it is in use.
    pub fn follow(chain: PathBuf, key: PathBuf) -> Result<Arc<Self>, String> {
        let files = Files { chain, key };
        let current = ArcSwap::from_pointee(files.load()?);
        let certificate = Arc::new(Self { files, current });
        tokio::spawn(keep_reloading(Arc::downgrade(&certificate)));
        Ok(certificate)
    }

    fn reload(&self) -> Result<(), String> {
        let loaded = self.files.load()?;
        if loaded.cert != self.current.load().cert {
            self.current.store(Arc::new(loaded));
            tracing::info!(file = %self.files.chain.display(), "serving a new TLS certificate");
        }
        Ok(())
    }
}

async fn keep_reloading(certificate: Weak<ServingCertificate>) {
    let mut reported = None;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let Some(certificate) = certificate.upgrade() else { return };
        let Ok(outcome) = tokio::task::spawn_blocking(move || certificate.reload()).await else {
            return;
        };
        let problem = outcome.err();
        if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(%cause, "keeping the previous TLS certificate");
        }
        reported = problem;
    }
}

impl Files {
    fn load(&self) -> Result<CertifiedKey, String> {
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        // The parser's errors quote the file, which may hold a key.
        let chain = CertificateDer::pem_slice_iter(read_pem(&self.chain)?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| format!("{chain_file} is not well-formed PEM"))?;
        if chain.is_empty() {
            return Err(format!("{chain_file} holds no PEM certificate"));
        }
        let key = PrivateKeyDer::from_pem_slice(read_pem(&self.key)?.as_bytes())
            .map_err(|_| format!("{key_file} holds no unencrypted PEM private key"))?;
        CertifiedKey::from_der(chain, key, &super::provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("{key_file} is not the key of the first certificate in {chain_file}")
            }
            _ => format!("cannot use {chain_file} with {key_file}: {error}"),
        })
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

impl fmt::Debug for ServingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServingCertificate").field(&self.files.chain).finish()
    }
}
