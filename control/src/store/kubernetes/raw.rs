//! Objects as the API server sends them. Only their metadata, which it has checked, is parsed on
//! arrival, so nothing that a user writes can fail a list or a watch.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::{ApiResource, DynamicResourceScope, Resource};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use switchyard_resources::ObjectMeta;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Parts")]
pub(super) struct Raw {
    pub(super) parts: Parts,
    /// Only the version, for the watcher.
    position: meta::ObjectMeta,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Unparsed")]
pub(super) struct Parts {
    pub(super) metadata: ObjectMeta,
    pub(super) owners: Value,
    pub(super) spec: Option<Box<RawValue>>,
    pub(super) status: Option<Box<RawValue>>,
    pub(super) data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Unparsed {
    metadata: Box<RawValue>,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
    data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Owned {
    #[serde(default, rename = "ownerReferences")]
    owners: Value,
}

impl TryFrom<Unparsed> for Parts {
    type Error = serde_json::Error;

    fn try_from(Unparsed { metadata, spec, status, data }: Unparsed) -> serde_json::Result<Self> {
        let Owned { owners } = serde_json::from_str(metadata.get())?;
        Ok(Self { metadata: serde_json::from_str(metadata.get())?, owners, spec, status, data })
    }
}

/// `Null` if the part is absent, or nested too deeply to parse.
pub(super) fn parsed(part: Option<&RawValue>) -> Value {
    part.and_then(|part| serde_json::from_str(part.get()).ok()).unwrap_or_default()
}

impl From<Parts> for Raw {
    fn from(parts: Parts) -> Self {
        let resource_version = Some(parts.metadata.resource_version.clone());
        Self { parts, position: meta::ObjectMeta { resource_version, ..Default::default() } }
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &meta::ObjectMeta {
        &self.position
    }

    fn meta_mut(&mut self) -> &mut meta::ObjectMeta {
        &mut self.position
    }
}
