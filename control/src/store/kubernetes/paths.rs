//! How the API server names our kinds and objects. Reading any version but the stored one would
//! depend on Knative's webhook.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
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

/// The garbage collector deletes what has this reference together with the owner.
pub(super) fn owner_reference(kind: Kind, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: kind.stored_version().into(),
        kind: kind.name().into(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
