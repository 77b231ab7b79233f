//! Runs work on a thread of its own, where no other work can delay it.

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;

/// Dropping the future stops the work and every task that it spawned.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    name: &str,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (mut finished, result) = oneshot::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let result = runtime.context("cannot start a runtime").and_then(|runtime| {
            runtime.block_on(async {
                tokio::select! {
                    result = work => result,
                    () = finished.closed() => bail!("the run was abandoned"),
                }
            })
        });
        let _ = finished.send(result);
    })?;
    result.await.with_context(|| format!("the thread {name} stopped"))?
}
