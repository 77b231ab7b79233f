//! The authority that signed the installation's own certificates, kept in step with its file.

use std::path::PathBuf;

use switchyard_runtime::off_thread;
use tokio::sync::watch;

use super::certificate::RELOAD_INTERVAL;
use super::read_authorities;

/// The default has no certificates, and never changes.
#[derive(Clone, Debug, Default)]
pub struct Authority(Option<watch::Receiver<String>>);

impl Authority {
    /// Reads the file now, and again for as long as it is in use.
    pub fn follow(path: PathBuf) -> Result<Self, String> {
        let (sender, receiver) = watch::channel(read_authorities(&path)?);
        tokio::spawn(keep_reloading(path, sender));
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

async fn keep_reloading(path: PathBuf, sender: watch::Sender<String>) {
    let mut reported = None;
    while !sender.is_closed() {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let path = path.clone();
        let read = off_thread(move || read_authorities(&path)).await;
        match &read {
            Ok(pem) if *pem != *sender.borrow() => drop(sender.send_replace(pem.clone())),
            Err(cause) if reported.as_ref() != Some(cause) => {
                tracing::warn!(%cause, "keeping the previous certificate authority");
            }
            _ => {}
        }
        reported = read.err();
    }
}
