//! Computing for milliseconds without holding up the other tasks of the thread.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Reading or writing more JSON than this, or signing it, is heavy.
pub const HEAVY_BYTES: usize = 256 * 1024;

/// With all of these taken, heavy work does hold its thread.
static SPARE_THREADS: Semaphore = Semaphore::const_new(64);

/// Runs `work` here. If it `is_heavy`, a spare thread takes over this one's tasks meanwhile.
pub fn step_aside_if<T>(is_heavy: bool, work: impl FnOnce() -> T) -> T {
    let can_hand_over =
        || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_heavy
        && can_hand_over()
        && let Ok(_spare) = SPARE_THREADS.try_acquire()
    {
        return tokio::task::block_in_place(work);
    }
    work()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_of_the_only_thread_run_meanwhile() {
        let heavy = tokio::spawn(async {
            let (done, heard) = std::sync::mpsc::channel();
            tokio::spawn(async move { done.send(()) });
            step_aside_if(true, || heard.recv_timeout(Duration::from_secs(20)))
        });
        assert_eq!(heavy.await.unwrap(), Ok(()));
    }
}
