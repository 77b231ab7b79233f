//! Creating, editing and deleting Brokers and Triggers while events flow.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    ClosedPort, Context, Message, Reply, Subscriber, condition, ensure_eq, eventually, numbered,
};

register! {
    Conventions: [
        ready_resources_show_knatives_conditions,
        a_trigger_may_precede_and_outlive_its_broker,
    ],
    Extensions: [
        a_new_trigger_starts_at_the_latest_event,
        an_edited_trigger_keeps_its_backlog,
        a_namesake_trigger_inherits_nothing,
        a_namesake_broker_inherits_nothing,
        a_hanging_subscriber_holds_up_no_other,
        partition_by_keeps_equal_values_together,
        ready_holds_for_many_triggers_made_at_once,
        an_edited_filter_applies_once_ready,
        a_deleted_trigger_gets_nothing_more,
    ],
}

/// Keeps a failing event waiting for longer than any check runs.
fn patient() -> Value {
    json!({ "retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.2S" })
}

/// How often a race is tried. A write to a cluster costs far more than one to a standalone server.
fn rounds(cx: &Context) -> usize {
    if cx.target.is_kubernetes() { 6 } else { 25 }
}

async fn ready_holds_for_many_triggers_made_at_once(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = (cx.open(&cx.broker()).await?, Subscriber::accepting()?);
    let ids = numbered("t", 8 * rounds(cx));
    try_join_all(ids.chunks(rounds(cx)).map(async |share| {
        for id in share {
            cx.ready(&cx.trigger(id, &subscriber.url).filter(json!({ "id": id }))).await?;
            inlet.send(Message::event(id).with("partitionkey", id)).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    subscriber.expect_exactly(&ids).await
}

async fn a_trigger_may_precede_and_outlive_its_broker(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("main", &subscriber.url);
    let early = cx.unready(&trigger).await?;
    ensure_eq!(condition(&early, "Ready")["reason"], "BrokerDoesNotExist");
    let inlet = cx.open(&cx.broker()).await?;
    cx.target.wait_ready(&trigger).await?;
    inlet.send(Message::event("a")).await?;
    subscriber.expect_exactly(&["a"]).await?;

    cx.target.delete(&cx.broker()).await?;
    cx.target.wait_condition(&trigger, "Ready", "False").await?;
    eventually("the Broker's address to go", async || {
        inlet.post(Message::event("late")).await?.expect_status(404).map(drop)
    })
    .await
}

async fn an_edited_filter_applies_once_ready(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = (cx.open(&cx.broker()).await?, Subscriber::accepting()?);
    let event = |id: &str, kind| Message::event(id).with("type", kind);
    let kinds = numbered("kind", rounds(cx) + 2);
    // Many edits, since an event meets the wrong filter only if it wins a race.
    for edit in kinds.windows(3) {
        let (previous, current, next) = (&edit[0], &edit[1], &edit[2]);
        cx.ready(&cx.trigger("main", &subscriber.url).filter(json!({ "type": current }))).await?;
        inlet.send(event(&format!("late-{previous}"), previous)).await?;
        inlet.send(event(&format!("early-{next}"), next)).await?;
        inlet.send(event(current, current)).await?;
    }
    subscriber.expect_exactly(&kinds[1..kinds.len() - 1]).await
}

async fn a_deleted_trigger_gets_nothing_more(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    cx.target.delete(&cx.trigger("main", "")).await?;
    // A later Trigger's readiness shows that the deletion has been acted on.
    let witness = Subscriber::accepting()?;
    cx.ready(&cx.trigger("witness", &witness.url)).await?;
    inlet.send(Message::event("a")).await?;
    cx.expect_only(&inlet, &witness, &["a"]).await?;
    ensure_eq!(subscriber.count(), 0);
    Ok(())
}

async fn ready_resources_show_knatives_conditions(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let (url, sink) = (format!("{}hook", port.url), format!("{}sink", port.url));
    let delivery = json!({ "deadLetterSink": { "uri": sink } });
    let broker = cx.ready(&cx.broker().delivery(delivery)).await?;
    let trigger = cx.ready(&cx.trigger("main", &url)).await?;
    for (object, kind) in [
        (&broker, "Addressable"),
        (&trigger, "BrokerReady"),
        (&trigger, "SubscriptionReady"),
        (&trigger, "DependencyReady"),
        (&trigger, "SubscriberResolved"),
        (&trigger, "DeadLetterSinkResolved"),
    ] {
        let found = condition(object, kind);
        ensure!(
            found["status"] == "True" && found["lastTransitionTime"].is_string(),
            "{kind}: {found}"
        );
    }
    ensure_eq!(broker["status"]["addresses"][0]["url"], broker["status"]["address"]["url"]);
    ensure_eq!(broker["status"]["deadLetterSinkUri"], sink);
    ensure_eq!(trigger["status"]["deadLetterSinkUri"], sink);
    ensure_eq!(trigger["status"]["subscriberUri"], url);
    Ok(())
}

async fn a_new_trigger_starts_at_the_latest_event(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = (cx.open(&cx.broker()).await?, Subscriber::accepting()?);
    inlet.send(Message::event("before")).await?;
    cx.route(&subscriber).await?;
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn an_edited_trigger_keeps_its_backlog(cx: &Context) -> Result<()> {
    let (broken, mended) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let inlet = cx.route_with(&broken.url, patient()).await?;
    let ids = numbered("e", 50);
    inlet.send_ids(&ids).await?;
    broken.wait_count(1).await?;
    // The backlog was claimed under the old filter, so the new one must not drop it.
    cx.ready(&cx.trigger("main", &mended.url).filter(json!({ "type": "other" }))).await?;
    mended.expect_exactly(&ids).await
}

async fn a_namesake_trigger_inherits_nothing(cx: &Context) -> Result<()> {
    let (broken, namesake) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let inlet = cx.route_with(&broken.url, patient()).await?;
    inlet.send(Message::event("pending")).await?;
    broken.wait_for("pending").await?;
    cx.target.delete(&cx.trigger("main", "")).await?;
    inlet.send(Message::event("between")).await?;
    cx.route(&namesake).await?;
    cx.expect_only(&inlet, &namesake, &[]).await
}

async fn a_namesake_broker_inherits_nothing(cx: &Context) -> Result<()> {
    let (broken, mended) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let inlet = cx.route_with(&broken.url, patient()).await?;
    inlet.send(Message::event("pending")).await?;
    broken.wait_for("pending").await?;
    cx.target.delete(&cx.broker()).await?;
    cx.target.wait_condition(&cx.trigger("main", ""), "Ready", "False").await?;
    let inlet = cx.route(&mended).await?;
    cx.expect_only(&inlet, &mended, &[]).await
}

async fn a_hanging_subscriber_holds_up_no_other(cx: &Context) -> Result<()> {
    let (inlet, healthy) = cx.pipe().await?;
    let hanging = Subscriber::start(|_| Reply::hang())?;
    cx.ready(&cx.trigger("hanging", &hanging.url)).await?;
    let ids = numbered("e", 300);
    inlet.send_ids(&ids).await?;
    healthy.expect_exactly(&ids).await?;
    hanging.release();
    hanging.expect_exactly(&ids).await
}

async fn partition_by_keeps_equal_values_together(cx: &Context) -> Result<()> {
    let broker = cx.broker().annotate("switchyard.dev/partitions", "4");
    let inlet = cx.open(&broker.annotate("switchyard.dev/partition-by", "subject")).await?;
    let subscriber = Subscriber::accepting()?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let ids = numbered("e", 96);
    let event =
        |(n, id): (usize, &String)| Message::event(id).with("subject", &format!("s{}", n % 32));
    inlet.send_all(ids.iter().enumerate().map(event)).await?;

    let mut homes = std::collections::BTreeMap::new();
    for got in subscriber.wait_count(ids.len()).await? {
        let [subject, partition] = ["subject", "knativekafkapartition"]
            .map(|name| got.attribute(name).unwrap_or_default().to_owned());
        let home = homes.entry(subject.clone()).or_insert_with(|| partition.clone());
        ensure_eq!(partition, *home, "the partition of {subject}");
    }
    let used: std::collections::BTreeSet<_> = homes.into_values().collect();
    ensure_eq!(Vec::from_iter(used), ["0", "1", "2", "3"]);
    cx.wait_counter("switchyard_events_produced_total", &[], 96).await
}
