//! Waiting on a condition.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

/// How long any one wait may take. It only has to tell "never" from "on a busy machine".
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

tokio::task_local! {
    static CHOSEN_PATIENCE: Duration;
}

/// Runs `work` with this limit on each of its waits, in place of [`PATIENCE`].
pub async fn with_patience<T>(limit: Duration, work: impl Future<Output = T>) -> T {
    CHOSEN_PATIENCE.scope(limit, work).await
}

/// How long one wait may take in this task.
pub fn patience() -> Duration {
    CHOSEN_PATIENCE.try_with(|limit| *limit).unwrap_or(PATIENCE)
}

/// Repeats `probe` until it succeeds. On giving up, reports `what` and the probe's last error.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience();
    let mut pause = FIRST_PAUSE;
    loop {
        match probe().await {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {:?} for {what}", patience())));
            }
            Err(_) => sleep(pause).await,
        }
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Waits until nothing is `left` of some long work. Only a standstill uses up its patience.
pub async fn count_down(what: &str, mut left: impl AsyncFnMut() -> Result<usize>) -> Result<()> {
    let mut least = usize::MAX;
    while least > 0 {
        least = eventually(what, async || {
            let now = left().await?;
            ensure!(now < least, "{now} are left");
            Ok(now)
        })
        .await?;
        if least > 0 {
            sleep(LONGEST_PAUSE).await;
        }
    }
    Ok(())
}
