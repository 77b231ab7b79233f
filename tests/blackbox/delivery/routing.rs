//! Routing that needs an installation to itself: very many Triggers, and a dispatcher that is down.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use switchyard_conformance::{Message, Subscriber, numbered};
use switchyard_testkit::process::Installation;

use crate::support::scenario::scaled;

scenarios!(both:
    thousands_of_triggers_get_one_event_each_and_one_more_stops_none,
    a_fallback_goes_by_the_claims_that_held_when_an_event_was_stored,
);

const CONCURRENT_REQUESTS: usize = 64;
/// Tells a stall from a busy machine; it is no measure of speed.
const STALL: Duration = Duration::from_secs(15);

async fn thousands_of_triggers_get_one_event_each_and_one_more_stops_none(
    site: &Installation,
) -> Result<()> {
    let (node, subscriber) = (site.start(&[]).await?, Subscriber::accepting()?);
    let (cx, names) = (&node.context, numbered("t", scaled(2_000, 10_000)));
    let inlet = cx.open(&cx.broker()).await?;
    let trigger = |name: &str| {
        let filter = json!({ "source": "/conformance", "type": name });
        cx.trigger(name, &format!("{}{name}", subscriber.url)).filter(filter)
    };
    let event =
        |name: &str, id: &str| Message::event(id).with("type", name).with("partitionkey", id);
    let started = Instant::now();
    let each = || stream::iter(&names).map(|name| anyhow::Ok(trigger(name)));
    let apply = async |trigger| cx.target.apply(&trigger).await.map(drop);
    each().try_for_each_concurrent(CONCURRENT_REQUESTS, apply).await?;
    println!("applied after {:.1?}", started.elapsed());
    let ready = async |trigger| cx.target.wait_ready(&trigger).await.map(drop);
    each().try_for_each_concurrent(CONCURRENT_REQUESTS, ready).await?;
    println!("Ready after {:.1?}", started.elapsed());
    inlet.send_all(names.iter().map(|name| event(name, name))).await?;
    subscriber.wait_ids(&names).await?;
    println!("delivered after {:.1?}", started.elapsed());

    let mut expected: Vec<_> = names.iter().map(|name| (name.as_str(), name.clone())).collect();
    let added = Cell::new(false);
    let add = async {
        subscriber.wait_for("flowing-0").await?;
        cx.ready(&trigger("added")).await?;
        inlet.send(event("added", "added")).await?;
        subscriber.wait_ids(&["added"]).await?;
        added.set(true);
        Ok(())
    };
    let traffic = async {
        let mut longest = Duration::ZERO;
        for (number, name) in names.iter().cycle().enumerate() {
            let (id, is_last, sent) = (format!("flowing-{number}"), added.get(), Instant::now());
            inlet.send(event(name, &id)).await?;
            subscriber.wait_ids(&[&id]).await?;
            longest = longest.max(sent.elapsed());
            expected.push((name, id));
            if is_last {
                break;
            }
        }
        anyhow::Ok(longest)
    };
    let ((), longest) = tokio::try_join!(add, traffic)?;
    println!("while a Trigger was added, the slowest event took {longest:.1?}");
    ensure!(longest < STALL, "delivery stopped for {longest:?}");
    node.terminate().await?;
    let expected = expected.iter().map(|(name, id)| (*name, id.as_str()));
    subscriber.expect_routed(expected.chain([("added", "added")])).await
}

async fn a_fallback_goes_by_the_claims_that_held_when_an_event_was_stored(
    site: &Installation,
) -> Result<()> {
    let node = site.start(&["--roles", "ingress,controller"]).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let trigger = |name| cx.trigger(name, &format!("{}{name}", subscriber.url));
    let taking = |name, prefix| trigger(name).filters(json!([{ "prefix": { "id": prefix } }]));
    let inlet = cx.open_with(&trigger("rest").annotate("switchyard.dev/fallback", "true")).await?;
    cx.ready(&taking("edited", "a")).await?;
    cx.ready(&taking("deleted", "d")).await?;
    inlet.send_all(["a1", "b1", "d1"].map(Message::event)).await?;
    cx.target.delete(&trigger("deleted")).await?;
    cx.ready(&taking("edited", "b")).await?;
    inlet.send_all(["a2", "b2", "d2"].map(Message::event)).await?;
    node.terminate().await?;

    let node = site.start(&[]).await?;
    let expected =
        [("edited", "a1"), ("edited", "b2"), ("rest", "b1"), ("rest", "a2"), ("rest", "d2")];
    subscriber.expect_routed(expected).await?;
    node.terminate().await?;
    subscriber.expect_routed(expected).await
}
