//! Lifting values from an event's data into attributes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use influxdb_line_protocol::split_lines;
use switchyard_event::{Event, check_attribute, is_attribute_name};

use crate::cel::Expression;
use crate::payload::Payload;
use crate::steps::Steps;
use crate::{Candidate, FilterInput, RuntimeError};

const MAX_EXPRESSIONS: usize = 32;
const MAX_VALUE_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Data of more lines than this is not split.
const MAX_LINES: usize = 10_000;
/// These say how to read the event, or where it came from.
const RESERVED: [&str; 5] =
    ["specversion", "datacontentencoding", "schemaurl", "kafkatopic", "sourceid"];

#[derive(Debug)]
pub struct Extractor {
    expressions: Vec<(String, Expression)>,
    influx: bool,
}

impl Extractor {
    /// Takes CEL expressions by attribute. `data` is JSON unless `influx` says line protocol.
    pub fn compile(sources: &BTreeMap<String, String>, influx: bool) -> Result<Self, String> {
        if sources.len() > MAX_EXPRESSIONS {
            return Err(format!("at most {MAX_EXPRESSIONS} attributes can be extracted"));
        }
        let (mut expressions, mut compiled_bytes) = (Vec::new(), 0);
        for (name, source) in sources {
            if !is_attribute_name(name) {
                return Err(format!(
                    "{name:?} is not an attribute name: use lower-case letters and digits"
                ));
            }
            if RESERVED.contains(&name.as_str()) || name.starts_with("knative") {
                return Err(format!("attribute {name} is reserved and cannot be extracted"));
            }
            let expression =
                Expression::parse_value(source).map_err(|error| format!("{name}: {error}"))?;
            compiled_bytes += expression.compiled_bytes();
            if compiled_bytes > MAX_COMPILED_BYTES {
                return Err(format!("{name}: the patterns take over {MAX_COMPILED_BYTES} bytes"));
            }
            expressions.push((name.clone(), expression));
        }
        Ok(Self { expressions, influx })
    }

    /// Where each point of line protocol is, with its line break, if `data` is to be split.
    pub fn lines(&self, data: &[u8]) -> Option<Vec<Range<usize>>> {
        let text = self.influx.then(|| str::from_utf8(data).ok())??;
        let is_point = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let range = |line: &str| {
            let start = line.as_ptr().addr() - text.as_ptr().addr();
            start..text.len().min(start + line.len() + 1)
        };
        let lines: Vec<_> =
            split_lines(text).filter(is_point).take(MAX_LINES + 1).map(range).collect();
        (2..=MAX_LINES).contains(&lines.len()).then_some(lines)
    }

    /// The event with every attribute that could be extracted, and the first failure.
    pub fn apply(&self, event: Event) -> (Event, Option<RuntimeError>) {
        if self.expressions.is_empty() {
            return (event, None);
        }
        let payload =
            if self.influx { Payload::parse_influx(&event) } else { Payload::parse(&event) };
        let candidate = Arc::new(Candidate { partition: 0, offset: 0, event });
        let (input, steps) = (FilterInput::with_payload(candidate, payload), Steps::default());
        let (mut values, mut first_failure) = (Vec::new(), None);
        for (name, expression) in &self.expressions {
            let value = expression.text_within(&input, &steps);
            match value.and_then(|value| value.map(|value| fit(name, value)).transpose()) {
                Ok(value) => values.extend(value.map(|value| (name, value))),
                Err(error) => {
                    first_failure.get_or_insert_with(|| RuntimeError(format!("{name}: {error}")));
                }
            }
        }
        let event = &input.candidate.event;
        let mut lifted = event.edit(|_, field| values.iter().all(|(name, _)| *name != field));
        for (name, value) in &values {
            lifted.attribute(name, value);
        }
        (lifted.build(), first_failure)
    }
}

fn fit(name: &str, value: String) -> Result<String, RuntimeError> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(RuntimeError(format!("the value is longer than {MAX_VALUE_BYTES} bytes")));
    }
    check_attribute(name, &value).map_err(|error| RuntimeError(error.to_string()))?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;

    fn compile(pairs: &[(&str, &str)], influx: bool) -> Result<Extractor, String> {
        Extractor::compile(&pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect(), influx)
    }

    fn lift(pairs: &[(&str, &str)], influx: bool, data: &str) -> (String, Option<RuntimeError>) {
        let mut event = EventBuilder::default();
        let event = event.attribute("type", "old").data(Some(data.to_owned().into())).build();
        let (event, failure) = compile(pairs, influx).unwrap().apply(event);
        assert_eq!(event.data().unwrap(), data.as_bytes());
        let attributes: Vec<_> = event.attributes().map(|(a, b)| format!("{a}={b}")).collect();
        (attributes.join(" "), failure)
    }

    #[test]
    fn json_scalars_become_attributes_and_null_becomes_none() {
        let pairs =
            [("a", "data.a"), ("b", "data.b > 1"), ("c", "data.c"), ("type", "ce.type + '!'")];
        let lifted = lift(&pairs, false, r#"{"a": 7, "b": 1.5, "c": null}"#);
        assert_eq!(lifted, ("a=7 b=true type=old!".into(), None));
    }

    #[test]
    fn a_line_gives_its_measurement_tags_fields_and_time() {
        let pairs = [
            ("f", "data.fields.idle"),
            ("m", "data.measurement"),
            ("p", "data.tags.pod"),
            ("t", "data.timestamp"),
        ];
        let lifted = lift(&pairs, true, "cpu,pod=a\\,b idle=0.5,n=3i 17\r\n");
        assert_eq!(lifted, ("type=old f=0.5 m=cpu p=a,b t=17".into(), None));
        assert!(lift(&pairs, true, "cpu").1.unwrap().0.contains("line protocol"));
    }

    #[test]
    fn a_value_that_fails_or_does_not_fit_costs_only_its_own_attribute() {
        let long = format!(r#"{{"v": "{}"}}"#, "x".repeat(MAX_VALUE_BYTES + 1));
        for data in ["{}", "junk", r#"{"v": []}"#, r#"{"v": ""}"#, r#"{"v": "\u0000"}"#, &long] {
            let (attributes, failure) = lift(&[("type", "data.v"), ("z", "1")], false, data);
            assert_eq!(attributes, "type=old z=1", "{data}");
            assert!(failure.unwrap().0.starts_with("type: "), "{data}");
        }
    }

    #[test]
    fn only_data_of_several_points_is_split() {
        let influx = compile(&[], true).unwrap();
        let data = "# note\na v=1\n\nb s=\"x\ny\"\nc v=3";
        let lines: Vec<_> =
            influx.lines(data.as_bytes()).unwrap().into_iter().map(|at| &data[at]).collect();
        assert_eq!(lines, ["a v=1\n", "b s=\"x\ny\"\n", "c v=3"]);
        assert_eq!(influx.lines(b"a v=1\n"), None);
        assert_eq!(influx.lines("a v=1\n".repeat(MAX_LINES + 1).as_bytes()), None);
        assert_eq!(compile(&[], false).unwrap().lines(data.as_bytes()), None);
    }

    #[test]
    fn bad_names_and_expressions_are_refused() {
        for (name, source, complaint) in [
            ("Pod", "1", "not an attribute name"),
            ("sourceid", "1", "reserved"),
            ("knativebrokerttl", "1", "reserved"),
            ("pod", "tags.pod", "pod: line 1, column 1: unknown variable"),
        ] {
            let error = compile(&[(name, source)], false).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
