//! The columns in which objects are listed, by `switchyard get` and for kubectl.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    API_VERSION, POLICY_API_VERSION, READY, SINK_API_VERSION, SOURCE_API_VERSION,
    SOURCE_BETA_API_VERSION,
};

/// A title, and how to fill a cell from an object.
pub type Column = (&'static str, fn(&Value) -> String);

pub const NAMESPACE: Column = ("NAMESPACE", |object| text(object, "/metadata/namespace").into());
const NAME: Column = ("NAME", |object| text(object, "/metadata/name").into());
const URL: Column = ("URL", |object| text(object, "/status/address/url").into());
const BROKER: Column = ("BROKER", broker);
const SUBSCRIBER: Column = ("SUBSCRIBER_URI", |o| text(o, "/status/subscriberUri").into());
const TOPIC: Column = ("TOPIC", |object| text(object, "/spec/topic").into());
const TOPICS: Column = ("TOPICS", |object| joined(&object["spec"]["topics"]));
const SERVERS: Column = ("BOOTSTRAPSERVERS", |object| joined(&object["spec"]["bootstrapServers"]));
const AGE: Column = ("AGE", |object| age(text(object, "/metadata/creationTimestamp")));
const IS_READY: Column = ("READY", |object| ready(object, "/status"));
const REASON: Column = ("REASON", |object| ready(object, "/reason"));
const BACKLOG: Column = ("BACKLOG", |object| {
    object.pointer("/status/delivery/backlog").map(Value::to_string).unwrap_or_default()
});
const OLDEST: Column = ("OLDEST", |o| age(text(o, "/status/delivery/oldestUnsettledTime")));
const STATE: Column = ("STATE", |object| text(object, "/status/delivery/state").into());

/// The name comes first. For a kind that is not ours, `has` says whether a JSON pointer is in use.
pub fn of(api_version: &str, kind: &str, has: impl Fn(&str) -> bool) -> Vec<Column> {
    match (api_version, kind) {
        (API_VERSION, "Broker") => vec![NAME, URL, AGE, IS_READY, REASON],
        (API_VERSION, "Trigger") => {
            vec![NAME, BROKER, SUBSCRIBER, BACKLOG, OLDEST, STATE, AGE, IS_READY, REASON]
        }
        (SINK_API_VERSION, "KafkaSink") => vec![NAME, URL, TOPIC, AGE, IS_READY, REASON],
        (SOURCE_API_VERSION | SOURCE_BETA_API_VERSION, "KafkaSource") => {
            vec![NAME, TOPICS, SERVERS, AGE, IS_READY, REASON]
        }
        (POLICY_API_VERSION, "EventPolicy") => vec![NAME, AGE, IS_READY, REASON],
        _ => {
            let mut columns = vec![NAME];
            columns.extend(has("/status/address/url").then_some(URL));
            columns.push(AGE);
            if has("/status/conditions") {
                columns.extend([IS_READY, REASON]);
            }
            columns
        }
    }
}

/// The time since an RFC 3339 timestamp, in its largest fitting unit.
pub fn age(since: &str) -> String {
    let Ok(since) = since.parse::<Timestamp>() else { return String::new() };
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn broker(trigger: &Value) -> String {
    match (text(trigger, "/spec/brokerRef/namespace"), text(trigger, "/spec/brokerRef/name")) {
        (_, "") => text(trigger, "/spec/broker").to_owned(),
        ("", name) => name.to_owned(),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

fn joined(list: &Value) -> String {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
}

fn ready(object: &Value, field: &str) -> String {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|each| each["type"] == READY);
    ready.map(|condition| text(condition, field)).unwrap_or_default().to_owned()
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
