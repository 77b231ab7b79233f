//! Triggers that depend on another object: the source selector, and `knative.dev/dependency`.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::admission::expect_refused;
use crate::{Board, Context, Message, Need, Resource, TEST_KINDS, condition, ensure_eq};

register! {
    Conventions: [dependency_is_mirrored_in_a_condition],
    Extensions: [
        selector_passes_only_the_events_of_its_source,
        selector_waits_for_its_source_and_says_why,
        selector_follows_a_recreated_source,
        selector_and_dependency_must_name_an_object,
    ],
}

const SELECTOR: &str = "switchyard.dev/selector";
const DEPENDENCY: &str = "knative.dev/dependency";
const PING: &str = "dev.knative.sources.ping";

fn source_uri(cx: &Context, name: &str) -> String {
    format!("/apis/v1/namespaces/{}/pingsources/{name}", cx.namespace)
}

/// Shaped like a PingSource, but of a kind that no controller in a cluster acts on.
fn ping_source(cx: &Context, name: &str, ready: &str) -> Resource {
    let status = json!({
        "observedGeneration": 1,
        "conditions": [{ "type": "Ready", "status": ready }],
        "ceAttributes": [{ "type": PING, "source": source_uri(cx, name) }],
    });
    let source = cx.object(TEST_KINDS, "Emitter", name);
    source.spec("schedule", json!("* * * * *")).field("status", status)
}

/// As a PingSource sends it: with no `sourceid`.
fn ping(cx: &Context, source: &str, id: &str) -> Message {
    Message::event(id).with("type", PING).with("source", &source_uri(cx, source))
}

fn selecting(cx: &Context, trigger: Resource, source: &Resource) -> Resource {
    match cx.target.offers(Need::OwnSchema) {
        Ok(()) => trigger.spec("filter", json!({ "selector": source.reference() })),
        Err(_) => trigger.annotate(SELECTOR, &source.reference().to_string()),
    }
}

async fn create(cx: &Context, source: &Resource) -> Result<String> {
    let stored = cx.apply(source).await?;
    Ok(stored["metadata"]["uid"].as_str().context("an object with no uid")?.to_owned())
}

async fn selector_passes_only_the_events_of_its_source(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let (tick, tock) = (ping_source(cx, "tick", "True"), ping_source(cx, "tock", "True"));
    let (tick_uid, tock_uid) = (create(cx, &tick).await?, create(cx, &tock).await?);
    let triggers = [
        selecting(cx, board.trigger("tick"), &tick),
        selecting(cx, board.trigger("narrow"), &tick)
            .filters(json!([{ "prefix": { "id": "own" } }])),
        board.trigger("tock").annotate(SELECTOR, &tock.reference().to_string()),
    ];
    board.add(&triggers).await?;
    let events = [
        ping(cx, "tick", "tick"),
        ping(cx, "tock", "tock"),
        ping(cx, "stranger", "stranger"),
        ping(cx, "stranger", "own-tick").with("sourceid", &tick_uid),
        ping(cx, "tick", "own-tock").with("sourceid", &tock_uid),
        ping(cx, "tick", "own-other").with("sourceid", "other"),
    ];
    board.inlet.send_all(events).await?;
    let expected = [("tick", "tick own-tick"), ("narrow", "own-tick"), ("tock", "tock own-tock")];
    board.expect(&expected).await?;
    ensure_eq!(board.subscriber.wait_for("tick").await?.attribute("sourceid"), Some(&*tick_uid));
    Ok(())
}

async fn selector_waits_for_its_source_and_says_why(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let source = |ready| ping_source(cx, "tick", ready);
    let trigger = selecting(cx, board.trigger("main"), &source("True"));
    let why = |object: &Value| condition(object, "Ready")["message"].to_string();
    let missing = why(&cx.unready(&trigger).await?);
    ensure!(missing.contains("Emitter") && missing.contains("tick"), "it says {missing}");
    board.inlet.send(ping(cx, "stranger", "stranger")).await?;

    cx.apply(&source("False")).await?;
    let says_so =
        |it: &Value| condition(it, "Ready")["status"] == "False" && why(it).contains("not ready");
    cx.target.wait_until(&trigger, "say that its source is not Ready", says_so).await?;

    cx.apply(&source("True")).await?;
    cx.target.wait_ready(&trigger).await?;
    board.inlet.send(ping(cx, "tick", "ready")).await?;
    board.expect(&[("main", "ready")]).await
}

async fn selector_follows_a_recreated_source(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let source = ping_source(cx, "tick", "True");
    let trigger = selecting(cx, board.trigger("main"), &source);
    let old_uid = create(cx, &source).await?;
    cx.ready(&trigger).await?;
    board.inlet.send(ping(cx, "tick", "before")).await?;

    cx.target.delete(&source).await?;
    cx.target.wait_condition(&trigger, "Ready", "False").await?;
    let new_uid = create(cx, &source).await?;
    cx.target.wait_ready(&trigger).await?;
    board.inlet.send(ping(cx, "tick", "stale").with("sourceid", &old_uid)).await?;
    board.inlet.send(ping(cx, "tick", "after")).await?;
    board.expect(&[("main", "before after")]).await?;
    ensure_eq!(board.subscriber.wait_for("after").await?.attribute("sourceid"), Some(&*new_uid));
    Ok(())
}

async fn dependency_is_mirrored_in_a_condition(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let source = |ready| ping_source(cx, "tick", ready);
    let reference = source("True").reference().to_string();
    let trigger = board.trigger("main").annotate(DEPENDENCY, &reference);
    let expect = async |status| {
        let object = cx.target.wait_condition(&trigger, "DependencyReady", status).await?;
        ensure_eq!(condition(&object, "Ready")["status"], status);
        Ok(())
    };
    cx.apply(&trigger).await?;
    expect("False").await?;
    cx.apply(&source("True")).await?;
    expect("True").await?;
    // Unlike a selector, it filters nothing.
    board.inlet.send(Message::event("any")).await?;
    board.expect(&[("main", "any")]).await?;
    cx.apply(&source("False")).await?;
    expect("False").await?;
    // The status is now of an older generation.
    cx.apply(&source("True").spec("schedule", json!("0 * * * *"))).await?;
    expect("Unknown").await
}

async fn selector_and_dependency_must_name_an_object(cx: &Context) -> Result<()> {
    let port = crate::ClosedPort::reserve()?;
    let trigger = || cx.trigger("main", &port.url);
    let nameless = json!({ "apiVersion": "v1", "kind": "Service" });
    for key in [SELECTOR, DEPENDENCY] {
        for value in ["tick", "{}", &nameless.to_string()] {
            expect_refused(cx, &trigger().annotate(key, value), key).await?;
        }
    }
    let in_spec = trigger().spec("filter", json!({ "selector": nameless }));
    expect_refused(cx, &in_spec, "spec.filter.selector").await
}
