//! SIGKILL loses nothing that was accepted.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Subscriber, numbered};
use switchyard_testkit::process::Installation;

use crate::support::load::Load;

scenarios!(both:
    ready_triggers_get_what_was_sent_while_no_dispatcher_ran,
    repeated_kills_under_load_lose_nothing_and_repeat_little,
);

pub(crate) const NO_DISPATCHER: &[&str] = &["--roles", "ingress,controller"];

async fn ready_triggers_get_what_was_sent_while_no_dispatcher_ran(
    site: &Installation,
) -> Result<()> {
    // One Trigger's dispatcher is killed as soon as it is Ready; the other never meets one.
    let (killed, unseen) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let node = site.start(&[]).await?;
    node.context.route(&killed).await?;
    node.kill().await?;

    let node = site.start(NO_DISPATCHER).await?;
    node.context.ready(&node.context.trigger("unseen", &unseen.url)).await?;
    let ids = numbered("e", 100);
    node.inlet()?.send_ids(&ids).await?;
    node.terminate().await?;
    ensure!(killed.count() + unseen.count() == 0, "a node without the role dispatched");

    let _node = site.start(&[]).await?;
    killed.expect_exactly(&ids).await?;
    unseen.expect_exactly(&ids).await
}

const KILLS: usize = 3;
const EVENTS_PER_SECOND: u32 = 500;
/// Four seconds' worth, so that several checkpoints fall in each life.
const EVENTS_PER_LIFE: usize = 2000;

async fn repeated_kills_under_load_lose_nothing_and_repeat_little(
    site: &Installation,
) -> Result<()> {
    let (subscriber, load) = (Subscriber::accepting()?, Load::default());
    let mut node = site.start(&[]).await?;
    node.context.route_with(&subscriber.url, json!({ "retry": 10 })).await?;

    for life in 0..KILLS {
        load.inlets.replace(vec![node.inlet()?]);
        let first_of_life = format!("{life}-0");
        let kill_in_mid_flow = async {
            tokio::try_join!(
                subscriber.wait_for(&first_of_life),
                load.wait_accepted(EVENTS_PER_LIFE)
            )?;
            node.kill().await
        };
        load.during(&life.to_string(), EVENTS_PER_SECOND, kill_in_mid_flow).await?;
        node = site.start(&[]).await?;
    }

    let accepted = load.accepted.take();
    subscriber.wait_ids(&accepted).await?;
    node.terminate().await?;
    let mut distinct = subscriber.ids();
    distinct.dedup();
    let duplicates = subscriber.count() - distinct.len();
    println!("{} accepted, {duplicates} duplicates after {KILLS} kills", accepted.len());
    // A kill repeats what was settled since the last checkpoint: about one second in four.
    ensure!(duplicates <= accepted.len() / 2, "{duplicates} duplicates of {}", accepted.len());
    Ok(())
}
