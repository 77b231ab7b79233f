//! Tokens, policies and `sourceid` at the ingress, and on the paths that go round it.

mod cluster;
mod inner_paths;

use anyhow::Result;
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Resource, Subscriber, ensure_eq, envelope, eventually,
};
use switchyard_testkit::process::{Installation, Kcat};

scenarios!(embedded: static_tokens_and_policies_decide_who_sends_what);

const EVENTING_ALPHA: &str = "eventing.knative.dev/v1alpha1";

const TOKENS: &str = "\
    local,system:serviceaccount:door:app\n\
    ping,system:serviceaccount:origin:ping\n\
    neighbour,system:serviceaccount:origin:neighbour\n\
    ann,ann\n";

async fn static_tokens_and_policies_decide_who_sends_what(site: &Installation) -> Result<()> {
    site.write("tokens", &format!("{TOKENS}old,system:serviceaccount:rotation:app"))?;
    let node = site.start(&["--authentication-oidc", "--token-file", "tokens"]).await?;
    let (kcat, within) = (Kcat::new(site)?, |name| Context::new(node.target().clone(), name));
    tokio::try_join!(
        refusals_come_in_order(within("door")),
        a_filter_holds_for_every_event(within("filters")),
        no_sender_can_claim_anothers_sourceid(within("origin")),
        a_token_is_replaced_without_a_restart(within("rotation"), site),
        inner_paths::a_reply_is_its_triggers_event(within("replies")),
        inner_paths::a_trigger_reaches_a_broker_as_itself(within("onward")),
        inner_paths::sinks_and_sources_obey_policies(within("topics"), &kcat),
    )?;
    node.terminate().await
}

fn from(token: &str, message: Message) -> Message {
    message.with_header("authorization", &format!("Bearer {token}"))
}

/// Lets a subject send to one object the events that pass `filters`.
fn policy(cx: &Context, name: &str, to: &Resource, subject: &str, filters: Value) -> Resource {
    cx.object(EVENTING_ALPHA, "EventPolicy", name)
        .spec("to", json!([{ "ref": to.reference() }]))
        .spec("from", json!([{ "sub": subject }]))
        .filters(filters)
}

fn only_type(kind: &str) -> Value {
    json!([{ "exact": { "type": kind } }])
}

/// Waits until the policies that were applied, or a new token, let the message in.
async fn send_once_allowed(inlet: &Inlet, message: Message) -> Result<()> {
    eventually("the sender to be allowed", async || inlet.send(message.clone()).await).await
}

async fn refusals_come_in_order(cx: Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let malformed = || Message::event("malformed").without("type");
    let answer = inlet.post(malformed()).await?;
    ensure_eq!(answer.header("www-authenticate"), Some("Bearer"));
    answer.expect_refusal(401, "a token is required")?;
    inlet.post(from("guess", malformed())).await?.expect_refusal(401, "the token is refused")?;
    inlet.post(from("ping", malformed())).await?.expect_refusal(403, "origin:ping")?;
    inlet.post(from("local", malformed())).await?.expect_refusal(400, "type")?;
    inlet.send(from("local", Message::event("allowed"))).await?;
    subscriber.expect_exactly(&["allowed"]).await?;
    ensure_eq!(subscriber.wait_for("allowed").await?.header("authorization"), None);
    let refused = "switchyard_events_refused_total";
    cx.wait_counter(refused, &[("outcome", "unauthenticated")], 2).await?;
    cx.wait_counter(refused, &[("outcome", "forbidden")], 1).await
}

async fn a_filter_holds_for_every_event(cx: Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    cx.apply(&policy(&cx, "orders", &cx.broker(), "an*", only_type("order"))).await?;
    let typed = |id, kind| envelope(id, json!({ "type": kind }));
    send_once_allowed(&inlet, from("ann", Message::structured(&typed("first", "order")))).await?;
    let mixed = Message::batch(&[typed("beside", "order"), typed("smuggled", "refund")]);
    inlet.post(from("ann", mixed)).await?.expect_refusal(403, "smuggled")?;
    inlet.send(from("ann", Message::batch(&[typed("last", "order")]))).await?;
    subscriber.expect_exactly(&["first", "last"]).await
}

async fn no_sender_can_claim_anothers_sourceid(cx: Context) -> Result<()> {
    let status = json!({
        "auth": { "serviceAccountName": "ping" },
        "ceAttributes": [{ "source": "/ping" }],
    });
    let source = cx.object("example.test/v1", "Ticker", "ping").field("status", status);
    let uid = cx.apply(&source).await?["metadata"]["uid"].take();
    let ((inlet, all), selected) = (cx.pipe().await?, Subscriber::accepting()?);
    let selector = source.reference().to_string();
    cx.ready(&cx.trigger("selected", &selected.url).option("selector", &selector)).await?;

    let claimed = |id| envelope(id, json!({ "source": "/ping", "sourceid": uid }));
    let by_source = Message::event("by-source").with("source", "/ping");
    let binary = Message::event("binary").with("sourceid", uid.as_str().unwrap_or_default());
    let (structured, batch) = (claimed("structured"), [claimed("batch")]);
    for message in [by_source, binary, Message::structured(&structured), Message::batch(&batch)] {
        inlet.send(from("neighbour", message)).await?;
    }
    for got in all.wait_count(4).await? {
        ensure_eq!(got.attribute("sourceid"), Some("system:serviceaccount:origin:neighbour"));
    }
    inlet.send(from("ping", Message::event("true").with("sourceid", "other"))).await?;
    ensure_eq!(selected.wait_for("true").await?.attribute("sourceid"), uid.as_str());
    selected.expect_exactly(&["true"]).await
}

async fn a_token_is_replaced_without_a_restart(cx: Context, site: &Installation) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    inlet.send(from("old", Message::event("1"))).await?;
    site.write("tokens", &format!("{TOKENS}new,system:serviceaccount:rotation:app"))?;
    send_once_allowed(&inlet, from("new", Message::event("2"))).await?;
    inlet.post(from("old", Message::event("3"))).await?.expect_status(401)?;

    Ok(())
}
