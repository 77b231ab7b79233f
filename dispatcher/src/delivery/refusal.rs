//! An attempt that Switchyard itself refuses, as its outcome.

use http::StatusCode;
use switchyard_intake::Refusal;

use super::Courier;
use super::http::Target;
use super::response::is_retryable;
use crate::engine::Outcome;
use crate::failure::{Failure, MAX_ERROR_BODY};

impl Courier {
    /// Why something in the namespace `owner` refused, as this sender's status and dead letters
    /// may tell it. Another namespace's topics and clusters are named only in the server's log.
    pub(super) fn cause_of(&self, refusal: &Refusal, owner: &str) -> String {
        let (namespace, trigger) = (&self.route.namespace, &self.route.name);
        if owner == namespace {
            return refusal.to_string();
        }
        if self.warnings.allows() {
            tracing::warn!(namespace, trigger, owner, error = %refusal, "a delivery failed");
        }
        refusal.summary()
    }
}

/// Fails the delivery as if the subscriber had answered `status` and given the reason.
pub(super) fn unroutable(target: &Target, status: StatusCode, mut reason: String) -> Outcome {
    reason.truncate(reason.floor_char_boundary(MAX_ERROR_BODY));
    let failure = Failure {
        destination: target.name.clone(),
        status: Some(status.as_u16()),
        body: reason.clone().into_bytes(),
        reason,
        ..Failure::default()
    };
    Outcome::Failed {
        failure: Box::new(failure),
        retryable: is_retryable(status),
        retry_after: None,
    }
}
