//! The authority that signed the installation's own certificates, kept in step with its file.

use std::path::PathBuf;

use tokio::sync::watch;

use super::certificate::keep_reloading;
use super::read_authorities;

/// The default has no certificates, and never changes.
#[derive(Clone, Debug, Default)]
pub struct Authority(Option<watch::Receiver<String>>);

impl Authority {
    /// Reads the file now, and again for as long as it is in use.
    pub fn follow(path: PathBuf) -> Result<Self, String> {
        let (sender, receiver) = watch::channel(read_authorities(&path)?);
        let reload = move || {
            let publish = |pem: String| {
                sender.send_if_modified(|current| std::mem::replace(current, pem) != *current);
            };
            (!sender.is_closed()).then(|| read_authorities(&path).map(publish))
        };
        tokio::spawn(keep_reloading("certificate authority", reload));
        Ok(Self(Some(receiver)))
    }

    pub fn pem(&self) -> Option<String> {
        self.0.as_ref().map(|pem| pem.borrow().clone())
    }

    /// Resolves at a change that this copy has not yet waited for.
    pub async fn changed(&mut self) {
        if let Some(pem) = &mut self.0
            && pem.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
