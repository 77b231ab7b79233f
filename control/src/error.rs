//! Why the control plane could not start, and why a request failed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchyard_resources::FieldError;
use switchyard_resources::manifest::ManifestError;
use switchyard_storage::StorageError;

use crate::key::Key;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("invalid manifests:\n{}", lines(.0))]
    Manifests(Vec<ManifestError>),
    #[error("cannot load the resources: {0}")]
    Storage(StorageError),
    #[error("cannot use Kubernetes (set --kubeconfig or KUBECONFIG, or run in a pod): {0}")]
    Kubernetes(String),
}

/// Not as a source, which a report of the whole chain would repeat.
impl From<StorageError> for ControlError {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

pub(crate) fn lines(errors: &[ManifestError]) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

/// A failure, as a Kubernetes `Status` tells it.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub(crate) code: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
    key: Option<Key>,
    /// Field paths, each with what is wrong there.
    causes: Vec<(String, String)>,
}

impl ApiError {
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), key: None, causes: vec![] }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        Self::new(413, "RequestEntityTooLarge", format!("an object may hold at most {limit} bytes"))
    }

    pub(crate) fn not_found(key: &Key) -> Self {
        Self::new(404, "NotFound", format!("{key} not found")).about(key)
    }

    pub(crate) fn already_exists(key: &Key) -> Self {
        Self::new(409, "AlreadyExists", format!("{key} already exists")).about(key)
    }

    pub(crate) fn conflict(key: &Key, field: &str) -> Self {
        let message =
            format!("{key} has been modified: its {field} differs; read it and try again");
        Self::new(409, "Conflict", message).about(key)
    }

    pub(crate) fn invalid(key: &Key, errors: Vec<FieldError>) -> Self {
        let message = format!("{key} is invalid: {}", describe(&errors));
        let causes = errors.into_iter().map(|error| (error.path, error.message)).collect();
        Self { causes, ..Self::new(422, "Invalid", message).about(key) }
    }

    fn about(self, key: &Key) -> Self {
        Self { key: Some(key.clone()), ..self }
    }

    /// The fields at fault; the object as a whole if no field is.
    pub(crate) fn into_field_errors(self) -> Vec<FieldError> {
        if self.causes.is_empty() {
            return vec![FieldError { path: String::new(), message: self.message }];
        }
        self.causes.into_iter().map(|(path, message)| FieldError { path, message }).collect()
    }

    pub(crate) fn to_status(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code, "reason": self.reason, "message": self.message,
        });
        if let Some(key) = &self.key {
            let cause = |(field, message): &(String, String)| json!({"reason": "FieldValueInvalid", "field": field, "message": message});
            status["details"] = json!({
                "group": key.group(), "kind": key.plural(), "name": key.name(),
                "causes": self.causes.iter().map(cause).collect::<Vec<_>>(),
            });
        }
        status
    }
}

pub(crate) fn describe(errors: &[FieldError]) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}
