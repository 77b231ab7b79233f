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
    plan: Plan,
    url: &Uri,
    listener: TcpListener,
) -> anyhow::Result<()> {
    let patience = plan.drain;
    let backlog = Backlog::new(plan);
    let steps = async {
        for &total in &args.backlog {
            backlog.fill_to(url, total).await?;
            if args.no_pause {
                args.output.note(format!("{total} events are waiting"));
            } else {
                remark(format!("{total} events are waiting; press Enter to go on"));
                next_line().await;
            }
        }
        backlog.drain(patience).await
    };
    let drained = tokio::select! {
        drained = steps => drained?,
        Err(error) = backlog.clone().serve(listener) => return Err(error),
    };
    args.output.publish(args.client.output, &drained)?;
    ensure!(drained.lost == 0, "the run is void: {} deliveries lost", drained.lost);
    Ok(())
}

/// Also returns at the end of the input. Tokio's reader would keep an interrupted run from ending.
async fn next_line() {
    let (read, line) = oneshot::channel();
    std::thread::spawn(move || read.send(std::io::stdin().lines().next()));
    let _ = line.await;
}
