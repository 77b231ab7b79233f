//! Objects as aligned columns, like kubectl's.

use serde_json::Value;
pub(crate) use switchyard_resources::columns::age;
use switchyard_resources::columns::{self, NAMESPACE};
use switchyard_resources::text::printable;

use super::kinds::ApiResource;

const GAP: usize = 3;
/// A longer cell is shown whole, but does not widen its column.
const MAX_COLUMN_WIDTH: usize = 120;

pub(crate) fn of_objects(kind: &ApiResource, objects: &[Value], with_namespace: bool) -> String {
    let any_has = |pointer: &str| objects.iter().any(|object| object.pointer(pointer).is_some());
    let mut columns = columns::of(&kind.api_version, &kind.name, any_has);
    if with_namespace && kind.namespaced {
        columns.insert(0, NAMESPACE);
    }
    let titles: Vec<_> = columns.iter().map(|(title, _)| *title).collect();
    let row = |object| columns.iter().map(|(_, cell)| cell(object)).collect();
    with_header(&titles, objects.iter().map(row))
}

pub(crate) fn with_header(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    align(std::iter::once(titles.iter().map(|title| title.to_string()).collect()).chain(rows))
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_trigger_shows_its_backlog() {
        let oldest = Timestamp::now() - std::time::Duration::from_secs(3 * 3600);
        let delivery = json!({"backlog": 12, "oldestUnsettledTime": oldest, "state": "Failing"});
        let trigger = json!({"metadata": {"name": "a"}, "status": {"delivery": delivery}});
        let kind = ApiResource::new(switchyard_resources::API_VERSION, "Trigger");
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
            of_objects(&ApiResource::new("a.example/v1", "Q"), &objects, true),
            expected.join("\n")
        );
    }
}
