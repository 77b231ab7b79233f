//! Events as raw headers and bytes, so that a check can also send what no SDK would.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

const SOURCE: &str = "/conformance";
const TYPE: &str = "dev.switchyard.check";
/// Events share a key unless told otherwise, so a sentinel is stored behind those sent before it.
const KEY: &str = "check";

/// The headers and body of a request or response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Message {
    /// A valid event in binary mode.
    pub fn event(id: &str) -> Self {
        Self::default()
            .with("specversion", "1.0")
            .with("id", id)
            .with("source", SOURCE)
            .with("type", TYPE)
            .with("partitionkey", KEY)
            .with_body("application/json", json!({ "id": id }).to_string())
    }

    pub fn structured(envelope: &Value) -> Self {
        Self::default().with_body("application/cloudevents+json", envelope.to_string())
    }

    pub fn batch(envelopes: &[Value]) -> Self {
        Self::default()
            .with_body("application/cloudevents-batch+json", json!(envelopes).to_string())
    }

    /// Sets an attribute's header, without any encoding.
    pub fn with(self, attribute: &str, value: &str) -> Self {
        self.with_header(&format!("ce-{attribute}"), value)
    }

    pub fn without(mut self, attribute: &str) -> Self {
        self.headers.remove(format!("ce-{attribute}"));
        self
    }

    /// # Panics
    /// If HTTP cannot carry the header, which is a mistake in the check.
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(
            HeaderName::try_from(name).expect("a legal header name"),
            HeaderValue::try_from(value).expect("a legal header value"),
        );
        self
    }

    pub fn with_body(mut self, content_type: &str, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self.with_header("content-type", content_type)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// An attribute's header, exactly as it travelled.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.header(&format!("ce-{name}"))
    }

    /// The event's id in either mode, or an empty string.
    pub fn id(&self) -> String {
        match self.attribute("id") {
            Some(id) => id.to_owned(),
            None => self.json()["id"].as_str().unwrap_or_default().to_owned(),
        }
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// A valid event in the JSON format, with the members of `more` added or replaced.
pub fn envelope(id: &str, more: Value) -> Value {
    let mut event = json!({
        "specversion": "1.0", "id": id, "source": SOURCE, "type": TYPE, "partitionkey": KEY,
    });
    if let Value::Object(members) = more {
        for (name, value) in members {
            event[name] = value;
        }
    }
    event
}

/// `count` distinct ids, in sorted order.
pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number:05}")).collect()
}

/// Repeatable bytes that do not compress.
pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}
