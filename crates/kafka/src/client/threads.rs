//! Keeps blocking work, which includes dropping a client, off the runtime's workers.

use std::ops::Deref;
use std::thread::{self, Thread};

use switchyard_storage::{Result, StorageError};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The threads of one connection to a cluster.
#[derive(Clone, Default)]
pub(crate) struct Threads {
    /// Cancelled when every thread should finish.
    pub(crate) closing: CancellationToken,
    running: TaskTracker,
}

impl Threads {
    pub(crate) fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
        let running = self.running.token();
        let spawned = thread::Builder::new().name(name.into()).spawn(move || {
            work();
            drop(running);
        });
        spawned
            .map(|handle| handle.thread().clone())
            .map_err(|error| StorageError::Unavailable(format!("starting {name}: {error}")))
    }

    pub(crate) async fn finish(&self) {
        self.closing.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

/// For a call that may wait on a dead cluster. Unlike `off_thread`, it takes none of the runtime's
/// threads, lets the process exit meanwhile, and turns a panic into an error.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |error: String| StorageError::Unavailable(format!("a Kafka call failed: {error}"));
    let (reply, answer) = tokio::sync::oneshot::channel();
    let thread = thread::Builder::new().name("kafka-call".into());
    thread.spawn(move || drop(reply.send(work()))).map_err(|error| failed(error.to_string()))?;
    answer.await.map_err(|error| failed(error.to_string()))?
}

/// A value that is dropped on a thread of its own.
pub(crate) struct DropOffThread<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropOffThread<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for DropOffThread<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is present until dropped")
    }
}

impl<T: Send + 'static> Drop for DropOffThread<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        // If no thread can be had, the value is dropped here with the closure.
        let _ = thread::Builder::new().name("kafka-drop".into()).spawn(move || drop(value));
    }
}
