//! A log entry as one JSON object of bounded length.

use std::fmt::{self, Write};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::log_fields::{MAX_CHARS, disturbs_layout};

pub(crate) struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut entry, mut time) = (Entry::default(), String::new());
        event.record(&mut entry);
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        entry.put("time", time);
        entry.put("level", event.metadata().level().as_str().to_ascii_lowercase());
        // Libraries that use the `log` crate pass their module and source file as fields.
        let target = entry.0.remove("log.target");
        entry.0.retain(|name, _| !name.starts_with("log."));
        entry.put("target", target.unwrap_or_else(|| event.metadata().target().into()));
        // Such characters can only be inside strings, where JSON allows but does not need escapes.
        for character in Value::Object(entry.0).to_string().chars() {
            if character.is_control() || disturbs_layout(character) {
                write!(writer, "\\u{:04x}", u32::from(character))?;
            } else {
                writer.write_char(character)?;
            }
        }
        writeln!(writer)
    }
}

#[derive(Default)]
struct Entry(Map<String, Value>);

impl Entry {
    fn put(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, text: &str) {
        match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => self.put(field.name(), format!("{}...", &text[..end])),
            None => self.put(field.name(), text),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut text = String::new();
        // What a failing formatter wrote is better than nothing.
        let _ = write!(text, "{value:?}");
        self.record_str(field, &text);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field.name(), value);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn any_text_stays_one_bounded_object() {
        let (mut reader, writer) = io::pipe().unwrap();
        let logs = tracing_subscriber::fmt().event_format(JsonLines);
        let text = "Zürich\"}\r\n\u{1b}[2J\u{9b}\u{202e}";
        tracing::subscriber::with_default(logs.with_writer(Mutex::new(writer)).finish(), || {
            tracing::warn!(cause = %text, attempts = 3, level = "x", "{}", "é".repeat(2 * MAX_CHARS));
        });
        let mut log = String::new();
        reader.read_to_string(&mut log).unwrap();
        assert!(!log.trim_end().contains(|c: char| c.is_control() || disturbs_layout(c)));
        let entry: Value = serde_json::from_str(&log).unwrap();
        assert_eq!(entry["cause"], text);
        assert_eq!(entry["attempts"], 3);
        assert_eq!(entry["level"], "warn");
        assert_eq!(entry["message"], "é".repeat(MAX_CHARS) + "...");
    }
}
