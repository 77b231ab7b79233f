//! `bench --backlog`: fill a backlog in steps, and time its drain.

use std::net::TcpListener;

use anyhow::ensure;
use http::Uri;
use switchyard_bench::{Backlog, Plan};
use tokio::sync::oneshot;

use super::Args;
use crate::client::output::remark;

pub(super) async fn run(
    args: &Args,
    plan: &Plan,
    url: &Uri,
    listener: TcpListener,
) -> anyhow::Result<()> {
    let backlog = Backlog::new(plan.data_bytes);
    let steps = async {
        for &total in &args.backlog {
            backlog.fill_to(url, plan.authorities.as_deref(), total).await?;
            remark(format!("{total} events are waiting; press Enter to go on"));
            next_line().await;
        }
        anyhow::Ok(backlog.drain(plan.drain).await)
    };
    let drained = tokio::select! {
        drained = steps => drained?,
        Err(error) = backlog.clone().serve(listener) => return Err(error),
    };
    args.client.output.print(&serde_json::to_value(&drained)?, |_| drained.to_string())?;
    ensure!(drained.lost == 0, "the run is void: {} deliveries lost", drained.lost);
    Ok(())
}

/// Also returns at the end of the input. Tokio's reader would keep an interrupted run from ending.
async fn next_line() {
    let (read, line) = oneshot::channel();
    std::thread::spawn(move || read.send(std::io::stdin().lines().next()));
    let _ = line.await;
}
