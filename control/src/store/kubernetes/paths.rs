//! Where the API server keeps a kind. Reading any version but the stored one would depend on
//! Knative's webhook.

use kube::core::{ApiResource, GroupVersionKind};
use switchyard_resources::{Kind, collection_path};

use crate::key::Key;

pub(super) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub(super) fn path_of(kind: Kind, key: &Key) -> String {
    let collection = collection_path(kind.stored_version(), kind.plural(), Some(key.namespace()));
    format!("{collection}/{}", key.name())
}

pub(super) fn resource_of(kind: Kind) -> ApiResource {
    api_resource(kind.stored_version(), kind.name(), kind.plural())
}

pub(super) fn api_resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}
