//! One check for each MUST and SHOULD that the specifications put on a Broker or Trigger.
//!
//! They are fair to any Broker: they take either content mode, any condition names and any
//! further attributes, and they bound waits only from below.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::trigger_to;
use crate::{Check, Context, Event, Resource, Response, Subscriber, condition, eventually};

/// Lists a module's checks under the document and section that ask for them.
macro_rules! require {
    ($profile:ident; $($document:ident $section:literal {
        $($level:ident $name:ident: $summary:literal,)+
    })+) => {
        pub(super) const CHECKS: &[$crate::Check] = &[$($($crate::Check {
            name: stringify!($name),
            profile: $crate::Profile::$profile,
            requirement: $crate::Requirement {
                level: $crate::Level::$level,
                document: $crate::Document::$document,
                section: $section,
                summary: $summary,
            },
            run: |context| Box::pin($name(context)),
        }),+),+];
    };
}

mod binding;
mod brokers;
mod conditions;
mod destinations;
mod header_encoding;
mod policies;
mod receiving;
mod responses;
mod routing;
mod schema;
mod triggers;

pub(super) fn all() -> impl Iterator<Item = &'static Check> {
    [
        brokers::CHECKS,
        triggers::CHECKS,
        destinations::CHECKS,
        conditions::CHECKS,
        schema::CHECKS,
        routing::CHECKS,
        policies::CHECKS,
        receiving::CHECKS,
        responses::CHECKS,
        binding::CHECKS,
        header_encoding::CHECKS,
    ]
    .into_iter()
    .flatten()
}

/// The subscriber of Triggers whose Brokers get no events. The name is reserved and never resolves.
const NOWHERE: &str = "http://subscriber.invalid/hook";

/// A destination that does not resolve until the Broker of this name exists.
fn to_broker(cx: &Context, name: &str) -> Value {
    json!({ "ref": cx.named_broker(name).reference() })
}

/// A Broker that cannot be Ready until the Broker `sink` exists.
fn broker_lacking_its_sink(cx: &Context) -> Resource {
    cx.broker().delivery(json!({ "deadLetterSink": to_broker(cx, "sink") }))
}

/// Waits until the status is about the current generation, and Ready is one of `states`.
async fn observed(cx: &Context, resource: &Resource, states: &[&str]) -> Result<Value> {
    eventually(&format!("{} to be Ready={states:?}", resource.name()), async || {
        let object = cx.target.get(resource).await?;
        let current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
        let ready = condition(&object, "Ready");
        let reached = ready.is_object() && states.contains(&state(ready));
        ensure!(current && reached, "its status is {}", object["status"]);
        Ok(object)
    })
    .await
}

/// A condition without a status is Unknown.
fn state(condition: &Value) -> &str {
    condition["status"].as_str().unwrap_or("Unknown")
}

fn conditions(object: &Value) -> impl Iterator<Item = &Value> {
    object["status"]["conditions"].as_array().into_iter().flatten()
}

/// A string field, which is empty when it is absent.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Applies a resource that cannot work, and expects the first verdict on it to say so.
async fn expect_unready(cx: &Context, resource: &Resource) -> Result<Value> {
    cx.apply(resource).await?;
    let object = observed(cx, resource, &["True", "False"]).await?;
    ensure!(state(condition(&object, "Ready")) == "False", "Ready too early: {object}");
    Ok(object)
}

/// Expects a refusal of the content, which a lack of permission or a conflict is not.
fn expect_invalid(response: &Response, what: &str) -> Result<()> {
    let status = response.status;
    ensure!(matches!(status, 400 | 422), "{what} got {status}, not a refusal: {}", response.text());
    Ok(())
}

async fn expect_immutable(cx: &Context, resource: &Resource, patch: Value) -> Result<()> {
    cx.apply(resource).await?;
    expect_invalid(&cx.target.try_patch(resource, &patch).await?, &format!("the change {patch}"))
}

async fn arrival(subscriber: &Subscriber, id: &str) -> Result<Event> {
    Event::read(&subscriber.wait_for(id).await?.message)
}
