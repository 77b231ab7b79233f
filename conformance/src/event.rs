//! An event apart from how it travelled, since a Broker may deliver in either content mode.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::Value;

use crate::Message;

#[derive(Clone, Debug)]
pub struct Event {
    /// Canonical strings. Header values are as they travelled.
    pub attributes: BTreeMap<String, String>,
    pub data: Bytes,
}

impl Event {
    /// Reads one valid event in binary mode, or in structured mode with the JSON format.
    pub fn read(message: &Message) -> Result<Self> {
        let event = match Self::is_structured(message) {
            true => Self::from_json(message.json())?,
            false => Self::from_headers(message)?,
        };
        for name in ["specversion", "id", "source", "type"] {
            ensure!(event.attribute(name).is_some_and(|v| !v.is_empty()), "no {name}: {event:?}");
        }
        Ok(event)
    }

    pub fn is_structured(message: &Message) -> bool {
        let content_type = message.header("content-type").unwrap_or_default();
        content_type.to_ascii_lowercase().starts_with("application/cloudevents")
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    /// The data as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.data).unwrap_or_default()
    }

    fn from_headers(message: &Message) -> Result<Self> {
        let mut attributes = BTreeMap::new();
        for (header, value) in &message.headers {
            let name = match header.as_str() {
                "content-type" => Some("datacontenttype"),
                other => other.strip_prefix("ce-"),
            };
            if let Some(name) = name {
                let value = value.to_str().with_context(|| format!("{header} is not ASCII"))?;
                attributes.insert(name.to_owned(), value.to_owned());
            }
        }
        Ok(Self { attributes, data: message.body.clone() })
    }

    fn from_json(envelope: Value) -> Result<Self> {
        let Value::Object(mut members) = envelope else { bail!("not one event: {envelope}") };
        let content_type = members.get("datacontenttype").and_then(Value::as_str);
        let is_json = content_type.is_none_or(|declared| {
            let essence = declared.split(';').next().unwrap_or_default().trim_end();
            essence.ends_with("/json") || essence.ends_with("+json")
        });
        let data = match (members.remove("data_base64"), members.remove("data")) {
            (Some(Value::String(encoded)), None) => BASE64_STANDARD.decode(encoded)?.into(),
            (Some(_), _) => bail!("data_base64 is no string, or stands beside data"),
            (None, Some(Value::String(text))) if !is_json => text.into(),
            (None, Some(value)) => value.to_string().into(),
            (None, None) => Bytes::new(),
        };
        let attributes = members.into_iter().filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((name, text)),
            other => Some((name, other.to_string())),
        });
        Ok(Self { attributes: attributes.collect(), data })
    }
}
