//! Work that runs beside the loop, such as calls to storage and to Kafka.

use std::sync::Arc;
use std::task::{self, Poll};

use switchyard_storage::{Result, StorageError};
use tokio::task::JoinSet;

/// Dropping it ends them.
pub(crate) struct Jobs<T>(JoinSet<Result<T>>);

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> Jobs<T> {
    /// A job that fails ends the term.
    pub(crate) fn spawn(&mut self, job: impl Future<Output = Result<T>> + Send + 'static) {
        self.0.spawn(job);
    }

    /// The outcome of one job that has finished. If none has, `task` is woken when one does.
    pub(crate) fn poll(&mut self, task: &mut task::Context) -> Result<Option<T>> {
        let Poll::Ready(Some(done)) = self.0.poll_join_next(task) else { return Ok(None) };
        done.map_err(|error| StorageError::Unavailable(error.to_string()))?.map(Some)
    }
}

/// The controller does not count as idle while a job holds one, so a starting process is not ready
/// yet. Return it with the job's outcome, so that the loop is the one to drop it.
#[derive(Clone, Default)]
pub(crate) struct Awaited(Arc<()>);

impl Awaited {
    pub(super) fn is_last(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
