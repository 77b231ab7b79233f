//! How a status reports success and failure.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{
    NOWHERE, broker_lacking_its_sink, conditions, expect_unready, observed, state, text, to_broker,
    trigger_to,
};
use crate::{Context, condition, ensure_eq};

require! {
    Specification;
    ControlPlane "Error Signalling" {
        Must conditions_are_well_formed:
            "Condition types are unique, their fields have legal values, and Ready has no severity.",
        Must ready_sums_up_the_other_conditions:
            "Ready is no better than any other condition that has no severity.",
        Must a_false_condition_has_a_reason: "Every False condition gives a reason.",
        Should a_false_condition_has_a_message: "Every False condition gives a message.",
    }
    ControlPlane "Detailed Resources" {
        Must conditions_change_with_the_observed_generation:
            "A status that claims a new generation carries that generation's conditions.",
    }
}

/// A Ready Broker, a Ready Trigger, and Triggers that fail in two ways.
async fn samples(cx: &Context) -> Result<[Value; 4]> {
    Ok([
        cx.ready(&cx.broker()).await?,
        cx.ready(&cx.trigger("main", NOWHERE)).await?,
        cx.unready(&cx.trigger("orphan", NOWHERE).spec("broker", "absent".into())).await?,
        cx.unready(&trigger_to(cx, to_broker(cx, "absent"))).await?,
    ])
}

async fn expect_explained(cx: &Context, field: &str) -> Result<()> {
    for found in samples(cx).await?.iter().flat_map(conditions) {
        ensure!(state(found) != "False" || !text(&found[field]).is_empty(), "no {field}: {found}");
    }
    Ok(())
}

async fn conditions_are_well_formed(cx: &Context) -> Result<()> {
    for object in samples(cx).await? {
        let mut types = BTreeSet::new();
        for found in conditions(&object) {
            let kind = text(&found["type"]);
            ensure!(!kind.is_empty() && types.insert(kind), "a missing or repeated type: {found}");
            ensure!(matches!(state(found), "True" | "False" | "Unknown"), "the status of {found}");
            let severity = text(&found["severity"]);
            ensure!(matches!(severity, "" | "Warning" | "Info"), "the severity of {found}");
            let time = text(&found["lastTransitionTime"]);
            if !time.is_empty() {
                time.parse::<jiff::Timestamp>().with_context(|| format!("the time of {found}"))?;
            }
        }
        ensure_eq!(text(&condition(&object, "Ready")["severity"]), "");
    }
    Ok(())
}

async fn ready_sums_up_the_other_conditions(cx: &Context) -> Result<()> {
    for object in samples(cx).await? {
        let ready = state(condition(&object, "Ready"));
        for found in conditions(&object).filter(|found| text(&found["severity"]).is_empty()) {
            let agrees = match state(found) {
                "False" => ready == "False",
                "Unknown" => ready != "True",
                _ => true,
            };
            ensure!(agrees, "Ready is {ready} despite {found}");
        }
    }
    Ok(())
}

async fn a_false_condition_has_a_reason(cx: &Context) -> Result<()> {
    expect_explained(cx, "reason").await
}

async fn a_false_condition_has_a_message(cx: &Context) -> Result<()> {
    expect_explained(cx, "message").await
}

async fn conditions_change_with_the_observed_generation(cx: &Context) -> Result<()> {
    cx.open(&cx.named_broker("next")).await?;
    cx.open_with(&trigger_to(cx, to_broker(cx, "next"))).await?;
    expect_unready(cx, &trigger_to(cx, to_broker(cx, "absent"))).await?;

    let broker = broker_lacking_its_sink(cx);
    cx.apply(&broker).await?;
    let edited = observed(cx, &broker, &["True", "False", "Unknown"]).await?;
    ensure!(state(condition(&edited, "Ready")) != "True", "stale conditions: {edited}");
    Ok(())
}
