//! Decides when each event is sent.

use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::plan::Load;
use crate::run::Run;
use crate::sender::Sender;

/// Requests in progress at a constant rate. Further events wait, and their latency shows it.
const MAX_PACED_CONNECTIONS: usize = 256;
/// Due times handed over by the pacing thread and not yet taken.
const MAX_QUEUED_TICKS: usize = 1024;

/// Returns once every event of the given time has been sent.
pub(crate) async fn generate(run: &Arc<Run>, sender: Sender, time: Range<Instant>) {
    let sender = Arc::new(sender);
    match run.plan.load {
        Load::ConstantRate { per_second } => constant_rate(run, sender, per_second, time).await,
        Load::ClosedLoop { connections, .. } => {
            let loops =
                (0..connections).map(|_| closed_loop(run.clone(), sender.clone(), time.end));
            JoinSet::from_iter(loops).join_all().await;
        }
    }
}

async fn closed_loop(run: Arc<Run>, sender: Arc<Sender>, end: Instant) {
    while timeout_at(end.into(), run.enter_window()).await.is_ok() {
        let now = Instant::now();
        if now >= end {
            break;
        }
        sender.send(now).await;
    }
}

async fn constant_rate(run: &Run, sender: Arc<Sender>, per_second: u64, time: Range<Instant>) {
    let connections = Arc::new(Semaphore::new(MAX_PACED_CONNECTIONS));
    let mut ticks = pace(per_second, time);
    while let Some(due) = ticks.recv().await {
        run.enter_window().await;
        let permit = connections.clone().acquire_owned().await;
        let sender = sender.clone();
        tokio::spawn(async move {
            sender.send(due).await;
            drop(permit);
        });
    }
}

/// Yields each event's due time when it comes. A thread keeps the time, because the runtime's
/// timers are up to a millisecond late, which would count as the Broker's latency.
fn pace(per_second: u64, time: Range<Instant>) -> mpsc::Receiver<Instant> {
    let (ticks, receiver) = mpsc::channel(MAX_QUEUED_TICKS);
    thread::spawn(move || {
        let due =
            |number: u64| time.start + Duration::from_secs_f64(number as f64 / per_second as f64);
        for due in (0..).map(due).take_while(|due| *due < time.end) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if ticks.blocking_send(due).is_err() {
                break;
            }
        }
    });
    receiver
}
