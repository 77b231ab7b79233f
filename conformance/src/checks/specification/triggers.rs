//! The life of a Trigger.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{
    NOWHERE, broker_lacking_its_sink, conditions, expect_immutable, expect_unready, observed, text,
    to_broker, trigger_to,
};
use crate::{Context, Message, Need, Subscriber, condition, ensure_eq, eventually, numbered};

require! {
    Specification;
    ControlPlane "Trigger Lifecycle" {
        Must a_trigger_is_ready_only_while_its_broker_exists:
            "A Trigger may precede or outlive its Broker, and is not Ready without it.",
        Must a_trigger_is_ready_only_once_its_broker_is:
            "A Trigger whose Broker is not Ready has Ready=False.",
        Should a_trigger_blames_its_missing_broker:
            "The reason of a Trigger without a Broker points at the Broker.",
        Must a_ready_trigger_shows_its_subscriber:
            "status.subscriberUri is set by the time a Trigger is Ready.",
        Must an_unresolved_subscriber_makes_a_trigger_unready:
            "A subscriber that does not exist gives Ready=False and a condition with a reason.",
        Must a_lost_subscriber_is_cleared_from_the_status:
            "status.subscriberUri is emptied when the subscriber stops resolving.",
        Must a_triggers_sink_is_resolved_before_it_is_ready:
            "A Trigger is Ready only with its dead-letter sink in status.deadLetterSinkUri.",
        Must a_triggers_broker_is_immutable: "spec.broker cannot be changed.",
        Should a_triggers_other_fields_may_change:
            "The subscriber, filter and delivery options can be edited, and the edit takes effect.",
        Must an_event_sent_the_moment_a_trigger_is_ready_arrives:
            "Once a Trigger is Ready, it misses no later event that matches.",
    }
}

async fn a_trigger_is_ready_only_while_its_broker_exists(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("main", &subscriber.url);
    expect_unready(cx, &trigger).await?;
    let inlet = cx.open(&cx.broker()).await?;
    cx.target.wait_ready(&trigger).await?;
    inlet.send(Message::event("a")).await?;
    subscriber.wait_for("a").await?;
    cx.target.delete(&cx.broker()).await?;
    observed(cx, &trigger, &["False"]).await.map(drop)
}

async fn a_trigger_is_ready_only_once_its_broker_is(cx: &Context) -> Result<()> {
    let trigger = cx.trigger("main", NOWHERE).delivery(json!({ "retry": 1 }));
    cx.apply(&broker_lacking_its_sink(cx)).await?;
    expect_unready(cx, &trigger).await?;
    cx.open(&cx.named_broker("sink")).await?;
    cx.target.wait_ready(&trigger).await.map(drop)
}

async fn a_trigger_blames_its_missing_broker(cx: &Context) -> Result<()> {
    let trigger = expect_unready(cx, &cx.trigger("main", NOWHERE)).await?;
    let reason = text(&condition(&trigger, "Ready")["reason"]);
    ensure!(reason.to_lowercase().contains("broker"), "the reason is {reason:?}");
    Ok(())
}

async fn a_ready_trigger_shows_its_subscriber(cx: &Context) -> Result<()> {
    cx.open(&cx.broker()).await?;
    ensure_eq!(cx.ready(&cx.trigger("main", NOWHERE)).await?["status"]["subscriberUri"], NOWHERE);
    Ok(())
}

async fn an_unresolved_subscriber_makes_a_trigger_unready(cx: &Context) -> Result<()> {
    cx.open(&cx.broker()).await?;
    let trigger = expect_unready(cx, &trigger_to(cx, to_broker(cx, "absent"))).await?;
    let explained = conditions(&trigger).any(|found| !text(&found["reason"]).is_empty());
    ensure!(explained, "no reason in {}", trigger["status"]);
    Ok(())
}

async fn a_lost_subscriber_is_cleared_from_the_status(cx: &Context) -> Result<()> {
    let (receiver, trigger) = (cx.named_broker("next"), trigger_to(cx, to_broker(cx, "next")));
    cx.open(&receiver).await?;
    cx.open_with(&trigger).await?;
    cx.target.delete(&receiver).await?;
    let is_cleared = |it: &Value| {
        condition(it, "Ready")["status"] == "False"
            && text(&it["status"]["subscriberUri"]).is_empty()
    };
    cx.target.wait_until(&trigger, "clear its subscriber", is_cleared).await.map(drop)
}

async fn a_triggers_sink_is_resolved_before_it_is_ready(cx: &Context) -> Result<()> {
    cx.open(&cx.broker()).await?;
    let delivery = json!({ "deadLetterSink": to_broker(cx, "sink") });
    let trigger = cx.trigger("main", NOWHERE).delivery(delivery);
    ensure_eq!(text(&expect_unready(cx, &trigger).await?["status"]["deadLetterSinkUri"]), "");
    let sink = cx.open(&cx.named_broker("sink")).await?;
    ensure_eq!(cx.target.wait_ready(&trigger).await?["status"]["deadLetterSinkUri"], sink.url);
    Ok(())
}

async fn a_triggers_broker_is_immutable(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let patch = json!({ "spec": { "broker": "other" } });
    expect_immutable(cx, &cx.trigger("main", NOWHERE), patch).await
}

async fn a_triggers_other_fields_may_change(cx: &Context) -> Result<()> {
    let (old, new) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let inlet = cx.open_with(&cx.trigger("main", &old.url).filter(json!({ "type": "a" }))).await?;
    let edited = cx.trigger("main", &new.url).filter(json!({ "type": "b" }));
    cx.ready(&edited.delivery(json!({ "retry": 1 }))).await?;
    // Nothing says how soon an edit applies.
    eventually("the edit to apply", async || {
        let id = fastrand::u64(..).to_string();
        inlet.send(Message::event(&id).with("type", "b")).await?;
        ensure!(new.count() > 0, "the new subscriber got nothing");
        Ok(())
    })
    .await
}

async fn an_event_sent_the_moment_a_trigger_is_ready_arrives(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = (cx.open(&cx.broker()).await?, Subscriber::accepting()?);
    // Several tries, since an early Ready loses an event only when the event wins a race.
    let ids = numbered("t", 20);
    try_join_all(ids.chunks(5).map(async |share| {
        for id in share {
            cx.ready(&cx.trigger(id, &subscriber.url).filter(json!({ "id": id }))).await?;
            inlet.send(Message::event(id).with("partitionkey", id)).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    subscriber.wait_ids(&ids).await
}
