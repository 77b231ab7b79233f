//! Decides when each request is sent.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::pace::on_schedule;
use crate::plan::Load;
use crate::run::Run;
use crate::sender::Sender;

/// Requests in progress at a constant rate. Further events wait, and their latency shows it.
const MAX_PACED_CONNECTIONS: usize = 256;
/// Due times handed over by the pacing thread and not yet taken.
const MAX_QUEUED_TICKS: usize = 1024;

/// Returns once every event of the run has been sent.
pub(crate) async fn generate(run: &Arc<Run>, sender: Sender) -> Result<()> {
    let sender = Arc::new(sender);
    match run.plan.load {
        Load::ConstantRate { per_second } => constant_rate(run, sender, per_second).await,
        Load::ClosedLoop { connections, .. } => {
            let loops = (0..connections).map(|_| closed_loop(run.clone(), sender.clone()));
            JoinSet::from_iter(loops).join_all().await;
            Ok(())
        }
    }
}

async fn closed_loop(run: Arc<Run>, sender: Arc<Sender>) {
    let end = run.sending.end;
    while timeout_at(end.into(), run.enter_window()).await.is_ok() {
        let now = Instant::now();
        if now >= end {
            break;
        }
        send(&run, &sender, now).await;
    }
}

async fn constant_rate(run: &Arc<Run>, sender: Arc<Sender>, per_second: u64) -> Result<()> {
    let connections = Arc::new(Semaphore::new(MAX_PACED_CONNECTIONS));
    let (tick, mut ticks) = mpsc::channel(MAX_QUEUED_TICKS);
    let (requests, time) = (per_second as f64 / run.plan.routing.batch as f64, run.sending.clone());
    thread::Builder::new()
        .name("pace".into())
        .spawn(move || on_schedule(requests, time).try_for_each(|due| tick.blocking_send(due)))?;
    while let Some(due) = ticks.recv().await {
        run.enter_window().await;
        let permit = connections.clone().acquire_owned().await;
        let (run, sender) = (run.clone(), sender.clone());
        tokio::spawn(async move {
            send(&run, &sender, due).await;
            drop(permit);
        });
    }
    Ok(())
}

async fn send(run: &Run, sender: &Sender, due: Instant) {
    let numbers = run.begin(due);
    run.answered(numbers.clone(), sender.post(numbers).await);
}
