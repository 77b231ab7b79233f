//! Why a delivery failed, kept until its dead letter is stored.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize};
use switchyard_event::Event;
use switchyard_resources::DestinationUrl;

/// How much of a failing response's body goes into a dead letter.
pub(crate) const MAX_ERROR_BODY: usize = 1024;

const DESTINATION: &str = "knativeerrordest";
const CODE: &str = "knativeerrorcode";
const DATA: &str = "knativeerrordata";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(deserialize_with = "without_secrets")]
    pub destination: String,
    pub reason: String,
    /// `None` if no response came.
    pub status: Option<u16>,
    pub body: Vec<u8>,
    /// From the response's `kne-*` headers.
    pub extensions: Vec<(String, String)>,
    /// Attempts made at the subscriber.
    pub attempts: u32,
}

/// A checkpoint of the first release has the URL's query.
fn without_secrets<'de, D: Deserializer<'de>>(stored: D) -> Result<String, D::Error> {
    DestinationUrl::deserialize(stored).map(|url| url.to_string())
}

impl Failure {
    /// Roughly the memory it holds.
    pub fn size(&self) -> usize {
        let extensions = self.extensions.iter().map(|(name, value)| name.len() + value.len());
        size_of::<Self>()
            + self.destination.len()
            + self.reason.len()
            + self.body.len()
            + extensions.sum::<usize>()
    }

    /// The event as a dead-letter sink gets it. What an earlier failure left on it is replaced.
    pub(crate) fn describe_on(&self, event: &Event) -> Event {
        let replaced = |name: &str| {
            [DESTINATION, CODE, DATA].contains(&name)
                || self.extensions.iter().any(|(extension, _)| extension == name)
        };
        let mut letter = event.edit(|_, name| !replaced(name));
        letter.attribute(DESTINATION, &self.destination);
        if let Some(status) = self.status {
            letter.attribute(CODE, &status.to_string());
        }
        if !self.body.is_empty() {
            letter.attribute(DATA, &BASE64_STANDARD.encode(&self.body));
        }
        for (name, value) in &self.extensions {
            letter.attribute(name, value);
        }
        letter.build()
    }

    /// Whether a subscriber may set an attribute of this name on a dead letter.
    pub(crate) fn may_set(name: &str) -> bool {
        const CONTEXT: [&str; 10] = [
            "id",
            "source",
            "type",
            "specversion",
            "subject",
            "time",
            "dataschema",
            "schemaurl",
            "datacontenttype",
            "datacontentencoding",
        ];
        switchyard_event::is_attribute_name(name)
            && !CONTEXT.contains(&name)
            && !name.starts_with("knative")
    }
}
