//! `switchyard describe`: objects in full, with their conditions and a Broker's Triggers.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;
use switchyard_resources::manifest::to_yaml;
use switchyard_resources::{DeliveryStatus, DestinationUrl, Kind, LAST_APPLIED, from_value};

use crate::client::kinds::ApiResource;
use crate::client::output::{list, print, remark, text};
use crate::client::target::{Selection, is_of_broker};
use crate::client::{Client, Output, table};

const HEADING: [(&str, &str); 6] = [
    ("Name:", "/metadata/name"),
    ("Namespace:", "/metadata/namespace"),
    ("Kind:", "/kind"),
    ("API version:", "/apiVersion"),
    ("UID:", "/metadata/uid"),
    ("Created:", "/metadata/creationTimestamp"),
];
/// Where objects name a destination's URL.
const URLS: [&str; 3] =
    ["/spec/subscriber/uri", "/spec/sink/uri", "/spec/delivery/deadLetterSink/uri"];

pub(crate) async fn run(selection: Selection) -> anyhow::Result<()> {
    if selection.client.output != Output::Text {
        return super::get::run(selection).await;
    }
    let client = selection.client.client();
    let mut triggers = Triggers::default();
    let mut descriptions = Vec::new();
    for (kind, objects) in selection.fetch(&client).await? {
        for object in objects {
            let mut description = describe(&without_secrets(object.clone()));
            if kind.ours() == Some(Kind::Broker) {
                description += &section("Triggers", &triggers.table(&client, &object).await?);
            }
            descriptions.push(description);
        }
    }
    if descriptions.is_empty() {
        remark(selection.nothing_found());
    }
    print(&descriptions.join("\n\n"))
}

/// Descriptions get pasted into tickets. `get -o yaml` shows the spec as it is.
fn without_secrets(mut object: Value) -> Value {
    for pointer in URLS {
        if let Some(Value::String(url)) = object.pointer_mut(pointer) {
            *url = DestinationUrl::from(url.as_str()).to_string();
        }
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    object
}

fn describe(object: &Value) -> String {
    let heading = HEADING.map(|(title, pointer)| (title, text(object, pointer)));
    let present = heading.into_iter().filter(|(_, value)| !value.is_empty());
    let mut description = table::align(present.map(|(t, v)| vec![t.to_owned(), v.to_owned()]));
    description += &yaml_section("Labels", &object["metadata"]["labels"]);
    description += &yaml_section("Annotations", &object["metadata"]["annotations"]);
    for (name, value) in object.as_object().into_iter().flatten() {
        if !matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status") {
            description += &yaml_section(&title(name), value);
        }
    }
    let mut status = object["status"].clone();
    let live = from_value(&status["delivery"]).ok().filter(|_| object["kind"] == "Trigger");
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|name, _| name != "conditions" && (name != "delivery" || live.is_none()));
    }
    description += &yaml_section("Status", &status);
    description += &live.map(delivery).unwrap_or_default();
    description + &conditions(object)
}

fn delivery(status: DeliveryStatus) -> String {
    let ago = |time: Timestamp| format!("{} ago", table::age(&time.to_string()));
    let unless_zero = |count: u64| (count > 0).then(|| count.to_string());
    let rows = [
        ("State:", Some(format!("{:?}", status.state))),
        ("Backlog:", Some(status.backlog.to_string())),
        ("Oldest:", status.oldest_unsettled_time.map(ago)),
        ("Unmatched:", unless_zero(status.unmatched)),
        ("Missed:", unless_zero(status.missed)),
        ("Last error:", status.last_error.map(|it| format!("{} ({})", it.message, ago(it.time)))),
    ];
    let rows = rows.into_iter().filter_map(|(title, value)| Some(vec![title.to_owned(), value?]));
    section("Delivery", &table::align(rows))
}

fn title(field: &str) -> String {
    let mut title = to_yaml(&field.into());
    if let Some(first) = title.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    title
}

fn conditions(object: &Value) -> String {
    let conditions = list(object, "/status/conditions");
    if conditions.is_empty() {
        return String::new();
    }
    let header = ["TYPE", "STATUS", "AGE", "REASON", "MESSAGE"];
    let row = |condition| {
        let cell = |pointer| text(condition, pointer).to_owned();
        let age = table::age(text(condition, "/lastTransitionTime"));
        vec![cell("/type"), cell("/status"), age, cell("/reason"), cell("/message")]
    };
    section("Conditions", &table::with_header(&header, conditions.iter().map(row)))
}

fn yaml_section(title: &str, value: &Value) -> String {
    if value.is_null() { String::new() } else { section(title, &to_yaml(value)) }
}

fn section(title: &str, body: &str) -> String {
    format!("\n{title}:\n  {}", body.replace('\n', "\n  "))
}

/// Triggers by namespace, each listed once.
#[derive(Default)]
struct Triggers(HashMap<String, Vec<Value>>);

impl Triggers {
    async fn table(&mut self, client: &Client, broker: &Value) -> anyhow::Result<String> {
        let kind = ApiResource::of(Kind::Trigger);
        let namespace = text(broker, "/metadata/namespace");
        if !self.0.contains_key(namespace) {
            self.0.insert(namespace.to_owned(), client.list(&kind.path(Some(namespace))).await?);
        }
        let own: Vec<_> = (self.0.get(namespace).into_iter().flatten())
            .filter(|trigger| is_of_broker(trigger, namespace, text(broker, "/metadata/name")))
            .cloned()
            .collect();
        Ok(if own.is_empty() { "none".to_owned() } else { table::of_objects(&kind, &own, false) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_trigger_shows_its_last_error() {
        let time = Timestamp::now() - std::time::Duration::from_secs(3 * 3600);
        let error = json!({"time": time, "message": "answered 503"});
        let delivery = json!({"state": "Failing", "backlog": 7, "lastError": error});
        let shown = describe(&json!({"kind": "Trigger", "status": {"delivery": delivery}}));
        assert!(shown.contains("Last error:   answered 503 (3h ago)"), "{shown}");
        assert!(!shown.contains("lastError"), "{shown}");
    }
}
