//! The embedded storage, with switches that make some calls fail or wait.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_model::{Batch, LogInfo, LogSpec, NewRecord, Offset};
use switchyard_storage::embedded::EmbeddedStorage;
use switchyard_storage::{Journal, Leadership, Membership, Result, Storage, StorageError};
use tokio_util::sync::CancellationToken;

/// Each text selects the logs whose names contain it.
#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) failing: Option<&'static str>,
    /// `ensure_log` makes the log and then never returns.
    pub(crate) hanging: Option<&'static str>,
    /// `bounds` never returns.
    pub(crate) silent: Option<&'static str>,
    pub(crate) weak: Option<&'static str>,
}

pub(crate) struct Faulty {
    pub(crate) inner: EmbeddedStorage,
    pub(crate) faults: Mutex<Faults>,
    /// Each call that could fail, with its log.
    pub(crate) calls: Mutex<Vec<(&'static str, String)>>,
    /// Cancel it to depose the leader.
    pub(crate) leadership: Mutex<CancellationToken>,
}

impl Faulty {
    pub(crate) fn logs_given_to(&self, call: &str) -> Vec<String> {
        self.calls.lock().iter().filter(|it| it.0 == call).map(|it| it.1.clone()).collect()
    }

    fn check(&self, call: &'static str, log: &str) -> Result<()> {
        self.calls.lock().push((call, log.into()));
        match self.faults.lock().failing {
            Some(text) if log.contains(text) => {
                Err(StorageError::Unavailable("switched off".into()))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Storage for Faulty {
    async fn ensure_log(&self, spec: &LogSpec) -> Result<LogInfo> {
        let made = self.inner.ensure_log(spec).await;
        self.check("ensure_log", &spec.name)?;
        let mut info = made?;
        let selects = |text: Option<&str>| text.is_some_and(|text| spec.name.contains(text));
        if selects(self.faults.lock().weak) {
            info.warnings.push("there is one replica".into());
        }
        if selects(self.faults.lock().hanging) {
            std::future::pending::<()>().await;
        }
        Ok(info)
    }

    async fn delete_log(&self, log: &str) -> Result<()> {
        self.check("delete_log", log)?;
        self.inner.delete_log(log).await
    }

    async fn forget_log(&self, log: &str) -> Result<()> {
        self.check("forget_log", log)?;
        self.inner.forget_log(log).await
    }

    async fn append(&self, log: &str, records: Vec<NewRecord>) -> Result<Vec<u32>> {
        self.inner.append(log, records).await
    }

    async fn read(&self, log: &str, partition: u32, offset: Offset, max: usize) -> Result<Batch> {
        self.inner.read(log, partition, offset, max).await
    }

    async fn bounds(&self, log: &str) -> Result<Vec<Range<Offset>>> {
        if self.faults.lock().silent.is_some_and(|text| log.contains(text)) {
            std::future::pending::<()>().await;
        }
        self.check("bounds", log)?;
        self.inner.bounds(log).await
    }

    async fn offsets_at(&self, log: &str, timestamp: u64) -> Result<Vec<Offset>> {
        self.inner.offsets_at(log, timestamp).await
    }

    async fn join(&self) -> Result<Box<dyn Membership>> {
        self.inner.join().await
    }

    async fn checkpoints(&self, log: &str) -> Result<BTreeMap<u32, Bytes>> {
        self.inner.checkpoints(log).await
    }

    async fn journal(&self, name: &str) -> Result<Arc<dyn Journal>> {
        self.inner.journal(name).await
    }

    async fn campaign(&self) -> Result<Leadership> {
        let Leadership { lost, resign } = self.inner.campaign().await?;
        let lost = lost.child_token();
        *self.leadership.lock() = lost.clone();
        Ok(Leadership { lost, resign })
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
