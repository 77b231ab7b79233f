//! Event sizes, the memory budget, and storage that runs out.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use switchyard_conformance::{Reply, Subscriber, ensure_eq, noise, numbered};
use switchyard_testkit::process::{Installation, Node};

use crate::support::sized;

scenarios!(both:
    events_up_to_the_limit_arrive_whole_and_larger_get_413,
    a_backlog_beyond_the_memory_budget_drains_and_holds_up_no_other,
);
scenarios!(embedded: a_log_that_cannot_grow_gives_503_and_loses_nothing);

const DEFAULT_SIZE_LIMIT: usize = 1 << 20;

async fn events_up_to_the_limit_arrive_whole_and_larger_get_413(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let (inlet, subscriber) = cx.pipe().await?;
    let refusing = Subscriber::answering(&[400])?;
    cx.ready(&cx.trigger("refusing", &refusing.url).filter(json!({ "id": "at" }))).await?;

    for (id, size) in [("under", DEFAULT_SIZE_LIMIT - 1), ("at", DEFAULT_SIZE_LIMIT)] {
        inlet.send(sized(id, size)).await?;
        ensure!(subscriber.wait_for(id).await?.body == noise(size), "the data of {id} changed");
    }
    let over = inlet.post(sized("over", DEFAULT_SIZE_LIMIT + 1)).await?;
    over.expect_refusal(413, &DEFAULT_SIZE_LIMIT.to_string())?;
    ensure_eq!(cx.dead_letters("refusing", 1).await?[0]["event"]["id"], "at");
    cx.expect_only(&inlet, &subscriber, &["under", "at"]).await
}

async fn a_backlog_beyond_the_memory_budget_drains_and_holds_up_no_other(
    site: &Installation,
) -> Result<()> {
    const EVENT_SIZE: usize = 16 << 10;
    let node = site.start(&["--memory-budget", "4MiB"]).await?;
    let (inlet, healthy) = node.context.pipe().await?;
    let hanging = Subscriber::start(|_| Reply::hang())?;
    node.context.ready(&node.context.trigger("hanging", &hanging.url)).await?;

    // Four times the budget.
    let ids = numbered("e", 1024);
    let event = sized("", EVENT_SIZE).without("partitionkey");
    inlet.send_all(ids.iter().map(|id| event.clone().with("id", id))).await?;
    healthy.expect_exactly(&ids).await?;
    ensure!(hanging.count() * EVENT_SIZE <= 4 << 20, "{} events are in flight", hanging.count());

    hanging.release();
    hanging.expect_exactly(&ids).await?;
    ensure!(hanging.requests().iter().all(|got| got.body == event.body), "data changed");
    Ok(())
}

async fn a_log_that_cannot_grow_gives_503_and_loses_nothing(site: &Installation) -> Result<()> {
    // With the signal ignored, a write past the file size limit fails as on a full disk.
    let serve = site.serve_command(&["--partitions", "1"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 8192; exec "$0" "$@""#]);
    limited.arg(serve.get_program()).args(serve.get_args());
    let node = Node::attach(site.spawn(limited)?).await?;
    let (inlet, subscriber) = node.context.pipe().await?;

    let mut accepted = Vec::new();
    for id in numbered("e", 40) {
        let answer = inlet.post(sized(&id, 500_000)).await?;
        match answer.status {
            202 => accepted.push(id),
            503 if !answer.body.is_empty() => break,
            _ => bail!("{answer:?}"),
        }
    }
    ensure!((1..40).contains(&accepted.len()), "{} events were accepted", accepted.len());
    subscriber.wait_ids(&accepted).await?;
    node.terminate().await?;

    let node = site.start(&["--partitions", "1"]).await?;
    let accepted: Vec<_> = accepted.iter().map(String::as_str).collect();
    node.context.expect_only(&node.inlet()?, &subscriber, &accepted).await
}
