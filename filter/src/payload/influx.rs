//! A line of the Influx line protocol as a CEL value.

use std::collections::HashMap;
use std::panic::catch_unwind;

use cel::common::types::{CelBool, CelDouble, CelInt, CelMap, CelMapKey, CelString, CelUInt};
use cel::common::value::Val;
use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines};

/// A map of `measurement`, `tags`, `fields` and, if the line has one, `timestamp`.
pub(super) fn parse(data: &[u8]) -> Result<Box<dyn Val>, String> {
    let invalid = |problem: &str| format!("the data is not a line of line protocol: {problem}");
    let data = str::from_utf8(data).map_err(|_| invalid("it is not UTF-8"))?;
    let parsed = catch_unwind(|| {
        let mut lines = parse_lines(data.trim_end());
        match (lines.next(), lines.next()) {
            (Some(Ok(line)), None) => Ok(value_of(&line)),
            (Some(Ok(_)), Some(_)) => Err(invalid("it has too many lines")),
            (Some(Err(error)), _) => Err(invalid(&error.to_string())),
            (None, _) => Err(invalid("it is empty")),
        }
    });
    parsed.unwrap_or_else(|_| Err(invalid("the parser failed")))
}

fn value_of(line: &ParsedLine<'_>) -> Box<dyn Val> {
    let tags = line.series.tag_set.iter().flatten();
    let parts = [
        ("measurement", text(&line.series.measurement)),
        ("tags", map(tags.map(|(name, value)| (name.as_str(), text(value))))),
        ("fields", map(line.field_set.iter().map(|(name, value)| (name.as_str(), field(value))))),
    ];
    let timestamp = line.timestamp.map(|time| ("timestamp", field(&FieldValue::I64(time))));
    map(parts.into_iter().chain(timestamp))
}

fn field(value: &FieldValue<'_>) -> Box<dyn Val> {
    match value {
        FieldValue::I64(number) => Box::new(CelInt::from(*number)),
        FieldValue::U64(number) => Box::new(CelUInt::from(*number)),
        FieldValue::F64(number) => Box::new(CelDouble::from(*number)),
        FieldValue::Boolean(answer) => Box::new(CelBool::from(*answer)),
        FieldValue::String(value) => text(value),
    }
}

fn text(value: &str) -> Box<dyn Val> {
    Box::new(CelString::from(value.to_owned()))
}

fn map<'a>(entries: impl Iterator<Item = (&'a str, Box<dyn Val>)>) -> Box<dyn Val> {
    let entries = entries.map(|(name, value)| (CelMapKey::from(name.to_owned()), value));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}
