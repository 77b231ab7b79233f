//! JSON is read as YAML, which keeps lines. This smooths over where the two differ: values one
//! after another, as `jq` prints them, tabs, and escaped surrogate pairs.

use std::fmt::Write;

use serde::de::IgnoredAny;

/// Each value with its first line, or `None` if the text is not JSON.
pub(crate) fn as_yaml(text: &str) -> Option<Vec<(usize, String)>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start, mut line) = (Vec::new(), 0, 1);
    while let Some(parsed) = stream.next() {
        parsed.ok()?;
        let value = text.get(start..stream.byte_offset())?;
        values.push((line, join_surrogates(value).replace('\t', " ")));
        line += value.matches('\n').count();
        start = stream.byte_offset();
        if values.len() > super::MAX_NODES {
            break;
        }
    }
    Some(values)
}

fn join_surrogates(mut json: &str) -> String {
    const PAIR: usize = r"\ud83d\ude00".len();
    let mut yaml = String::with_capacity(json.len());
    while let Some(at) = json.find('\\') {
        let (before, escape) = json.split_at(at);
        yaml.push_str(before);
        let pair = escape.split_at_checked(PAIR).filter(|_| escape.starts_with(r"\u"));
        json = match pair.and_then(|(pair, rest)| Some((one_character(pair)?, rest))) {
            Some((c, rest)) => {
                let _ = write!(yaml, "\\U{:08x}", u32::from(c));
                rest
            }
            None => {
                let (kept, rest) = escape.split_at_checked(2).unwrap_or((escape, ""));
                yaml.push_str(kept);
                rest
            }
        };
    }
    yaml + json
}

fn one_character(escapes: &str) -> Option<char> {
    serde_json::from_str(&format!("\"{escapes}\"")).ok()
}
