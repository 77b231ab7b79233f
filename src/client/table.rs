//! Objects as aligned columns, like kubectl's.

use jiff::Timestamp;
use serde_json::Value;
use switchyard_resources::READY;
use switchyard_resources::text::printable;

use super::kinds::Kind;
use super::output::{list, text};

const GAP: usize = 3;
/// A longer cell is shown whole, but does not widen its column.
const MAX_COLUMN_WIDTH: usize = 120;

type Column = (&'static str, fn(&Value) -> String);

const NAMESPACE: Column = ("NAMESPACE", |object| text(object, "/metadata/namespace").into());
const NAME: Column = ("NAME", |object| text(object, "/metadata/name").into());
const URL: Column = ("URL", |object| text(object, "/status/address/url").into());
const BROKER: Column = ("BROKER", |object| text(object, "/spec/broker").into());
const SUBSCRIBER: Column = ("SUBSCRIBER_URI", |o| text(o, "/status/subscriberUri").into());
const AGE: Column = ("AGE", |object| age(text(object, "/metadata/creationTimestamp")));
const IS_READY: Column = ("READY", |object| ready(object, "/status"));
const REASON: Column = ("REASON", |object| ready(object, "/reason"));
const BACKLOG: Column = ("BACKLOG", |object| {
    object.pointer("/status/delivery/backlog").map(Value::to_string).unwrap_or_default()
});
const OLDEST: Column = ("OLDEST", |o| age(text(o, "/status/delivery/oldestUnsettledTime")));
const STATE: Column = ("STATE", |object| text(object, "/status/delivery/state").into());

pub(crate) fn of_objects(kind: &Kind, objects: &[Value], with_namespace: bool) -> String {
    let mut columns = if with_namespace && kind.namespaced { vec![NAMESPACE] } else { Vec::new() };
    let any_has = |pointer| objects.iter().any(|object| object.pointer(pointer).is_some());
    columns.push(NAME);
    if kind.is_ours("Trigger") {
        columns.extend([BROKER, SUBSCRIBER, BACKLOG, OLDEST, STATE]);
    } else if kind.is_ours("Broker") || any_has("/status/address/url") {
        columns.push(URL);
    }
    columns.push(AGE);
    if kind.is_ours("Trigger") || kind.is_ours("Broker") || any_has("/status/conditions") {
        columns.extend([IS_READY, REASON]);
    }
    let header = columns.iter().map(|(title, _)| title.to_string()).collect();
    let row = |object| columns.iter().map(|(_, cell)| cell(object)).collect();
    align(std::iter::once(header).chain(objects.iter().map(row)))
}

fn ready(object: &Value, field: &str) -> String {
    let ready = list(object, "/status/conditions").iter().find(|each| each["type"] == READY);
    ready.map(|condition| text(condition, field)).unwrap_or_default().to_owned()
}

pub(crate) fn align(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let escape = |row: Vec<String>| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>();
    let rows: Vec<_> = rows.into_iter().map(escape).collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The time since an RFC 3339 timestamp, in its largest fitting unit.
pub(crate) fn age(since: &str) -> String {
    let Ok(since) = since.parse::<Timestamp>() else { return String::new() };
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_trigger_shows_its_backlog() {
        let oldest = Timestamp::now() - std::time::Duration::from_secs(3 * 3600);
        let delivery = json!({"backlog": 12, "oldestUnsettledTime": oldest, "state": "Failing"});
        let trigger = json!({"metadata": {"name": "a"}, "status": {"delivery": delivery}});
        let kind = Kind::new(switchyard_resources::API_VERSION, "Trigger");
        let expected = [
            "NAME   BROKER   SUBSCRIBER_URI   BACKLOG   OLDEST   STATE     AGE   READY   REASON",
            "a                                12        3h       Failing",
        ];
        assert_eq!(of_objects(&kind, &[trigger], false), expected.join("\n"));
    }

    #[test]
    fn columns_line_up_and_control_characters_are_escaped() {
        let ready = json!({"type": "Ready", "status": "False", "reason": "\u{1b}[2J\n"});
        let objects = [
            json!({"metadata": {"namespace": "shop", "name": "a"}}),
            json!({"metadata": {"name": "longer"}, "status": {"conditions": [ready]}}),
        ];
        let expected = [
            "NAMESPACE   NAME     AGE   READY   REASON",
            "shop        a",
            r"            longer         False   \u{1b}[2J\n",
        ];
        assert_eq!(
            of_objects(&Kind::new("a.example/v1", "Q"), &objects, true),
            expected.join("\n")
        );
    }
}
