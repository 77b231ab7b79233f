//! The one change to a resource that the admin port passes on to Kubernetes: pausing a Trigger,
//! or resuming it. The console has no other way to the API server.

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::routing::{MethodRouter, patch};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use switchyard_resources::names::{check_label, check_path_segment};
use switchyard_resources::{GROUP, PAUSED};

use super::body::read_body;
use crate::access::{Action, Rights};
use crate::config::KubernetesAccess;
use crate::error::ApiError;

pub(crate) const PATH: &str =
    "/apis/eventing.knative.dev/v1/namespaces/{namespace}/triggers/{name}";
const MAX_BODY_BYTES: usize = 4096;
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

pub(crate) fn route(access: KubernetesAccess) -> MethodRouter {
    patch(pause_or_resume).with_state(access)
}

async fn pause_or_resume(
    State(access): State<KubernetesAccess>,
    Path((namespace, name)): Path<(String, String)>,
    rights: Rights,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    rights.require(Action::write(GROUP, "triggers").within(&*namespace).named(&name)).await?;
    check_label(&namespace).and(check_path_segment(&name)).map_err(ApiError::bad_request)?;
    let (body, _in_memory) = read_body(&rights, request.into_body(), MAX_BODY_BYTES).await?;
    let asked = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let setting = |value| json!({"metadata": {"annotations": {PAUSED: value}}});
    if asked != setting(Some("true")) && asked != setting(None) {
        let message = "this server only pauses and resumes Triggers; use --kubeconfig for the rest";
        return Err(ApiError::bad_request(message));
    }
    let client = access.client().map_err(|error| ApiError::unavailable(error.to_string()))?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "Trigger"));
    let triggers = Api::<DynamicObject>::namespaced_with(client, &namespace, &kind);
    let (params, change) = (PatchParams::default(), Patch::Merge(&asked));
    match tokio::time::timeout(TIMEOUT, triggers.patch(&name, &params, &change)).await {
        // The right to change an object is not the right to read it.
        Ok(Ok(_)) => Ok(Json(asked.clone())),
        Ok(Err(kube::Error::Api(status))) => {
            Err(ApiError::new(status.code, &status.reason, status.message.clone()))
        }
        Ok(Err(error)) => Err(ApiError::unavailable(format!("cannot ask Kubernetes: {error}"))),
        Err(_) => Err(ApiError::unavailable("Kubernetes did not answer in time")),
    }
}
