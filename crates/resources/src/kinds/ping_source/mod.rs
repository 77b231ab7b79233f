//! Knative's PingSource: one event to a sink at each tick of a schedule.

mod schedule;
mod schema;

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchyard_event::check_attribute;

pub use self::schedule::Schedule;
use super::{Role, Row};
use crate::cell::text;
use crate::error::Problems;
use crate::meta::Object;
use crate::shape::{Shape, with_spec};
use crate::{
    AuthStatus, CeAttributes, CeOverrides, Conditions, DeliverySpec, Destination,
    EffectiveDelivery, FieldError, ObjectMeta, SOURCE_API_VERSION, annotations, from_value,
};

pub(super) static ROW: Row = Row {
    name: "PingSource",
    plural: "pingsources",
    api_versions: &[SOURCE_API_VERSION],
    role: Role::Source,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[
        ("SINK", |it| text(it, "/status/sinkUri").into()),
        ("SCHEDULE", |it| text(it, "/spec/schedule").into()),
    ],
};

const EVERY_MINUTE: &str = "* * * * *";
const MAX_DATA_BYTES: usize = 256 * 1024;
/// Half of what an event may have, which leaves room for what a Broker adds.
const MAX_EXTENSION_BYTES: usize = 32 * 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_CONTENT_TYPE_BYTES: usize = 256;

pub type PingSource = Object<PingSourceSpec, PingSourceStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PingSourceSpec {
    /// Five cron fields, or six with the seconds first.
    pub schedule: String,
    /// An IANA time zone, such as `Europe/Oslo`. The default is UTC.
    pub timezone: String,
    /// The media type of the data.
    pub content_type: String,
    /// The data of each event.
    pub data: String,
    /// In place of `data`, for bytes that are not text.
    pub data_base64: String,
    /// Where the events go.
    pub sink: Destination,
    pub ce_overrides: CeOverrides,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PingSourceStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_uri: Option<String>,
    #[serde(rename = "sinkCACerts", skip_serializing_if = "Option::is_none")]
    pub sink_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_audience: Option<String>,
    /// The type and source of its events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ce_attributes: Vec<CeAttributes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<AuthStatus>,
}

/// What every event of a PingSource carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ping {
    /// All but `id` and `time`.
    pub attributes: BTreeMap<String, String>,
    pub data: Vec<u8>,
}

impl PingSource {
    pub fn schedule(&self) -> &str {
        if self.spec.schedule.is_empty() { EVERY_MINUTE } else { &self.spec.schedule }
    }

    /// One round of attempts, over 51 seconds. A tick that is still not taken starts another.
    pub fn delivery() -> EffectiveDelivery {
        EffectiveDelivery::of_spec(DeliverySpec { retry: Some(8), ..DeliverySpec::default() })
    }

    pub fn ce_attributes(&self) -> CeAttributes {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        CeAttributes {
            kind: "dev.knative.sources.ping".to_owned(),
            source: format!("/apis/v1/namespaces/{namespace}/pingsources/{name}"),
        }
    }

    /// Checks the whole spec too.
    pub fn ping(&self) -> Result<Ping, Vec<FieldError>> {
        let (spec, mut problems) = (&self.spec, Problems::default());
        problems.absorb(annotations::check_none(&self.metadata, ROW.name));
        problems.absorb(Schedule::parse(self.schedule(), &spec.timezone));
        spec.sink.validate("spec.sink", &mut problems);

        let mut attributes = spec.ce_overrides.read(&mut problems);
        problems.check("spec.ceOverrides.extensions", check_extensions(&attributes));
        let CeAttributes { kind, source } = self.ce_attributes();
        let own = [("specversion", "1.0".into()), ("type", kind), ("source", source)];
        attributes.extend(own.map(|(name, value)| (name.to_owned(), value)));
        if !spec.content_type.is_empty() {
            problems.check("spec.contentType", check_content_type(&spec.content_type));
            attributes.insert("datacontenttype".into(), spec.content_type.clone());
        }
        let field = if spec.data_base64.is_empty() { "spec.data" } else { "spec.dataBase64" };
        let data = problems.check(field, spec.bytes()).unwrap_or_default();
        problems.finish(Ping { attributes, data })
    }
}

impl PingSourceSpec {
    fn bytes(&self) -> Result<Vec<u8>, String> {
        let data = match (&*self.data, &*self.data_base64) {
            (text, "") => text.into(),
            // The base64 command wraps its lines.
            ("", encoded) => BASE64_STANDARD
                .decode(encoded.replace(['\r', '\n'], ""))
                .map_err(|error| format!("is not base64: {error}"))?,
            _ => return Err("cannot stand beside `spec.data`; keep one of them".into()),
        };
        if data.len() > MAX_DATA_BYTES {
            return Err(format!("holds {} bytes; the limit is {MAX_DATA_BYTES}", data.len()));
        }
        if self.content_type == "application/json" && !data.is_empty() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&data)
                .map_err(|error| format!("is not the JSON that `contentType` names: {error}"))?;
        }
        Ok(data)
    }
}

fn check_extensions(extensions: &BTreeMap<String, String>) -> Result<(), String> {
    let bytes: usize = extensions.iter().map(|(name, value)| name.len() + value.len()).sum();
    if bytes > MAX_EXTENSION_BYTES {
        Err(format!("hold {bytes} bytes; the limit is {MAX_EXTENSION_BYTES}"))
    } else if extensions.keys().any(|name| name.len() > MAX_NAME_BYTES) {
        Err(format!("has a name of over {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}

fn check_content_type(text: &str) -> Result<(), String> {
    if text.len() > MAX_CONTENT_TYPE_BYTES {
        return Err(format!("is {} bytes long; the limit is {MAX_CONTENT_TYPE_BYTES}", text.len()));
    }
    check_attribute("datacontenttype", text).map_err(|error| error.to_string())
}

fn admit(
    object: &mut Value,
    _previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let source: PingSource = from_value(object)?;
    problems.absorb(source.ping());
    object["spec"]["schedule"] = json!(source.schedule());
    Ok(())
}
