//! What the data plane knows of a KafkaSink. It is stored in revisions, as JSON: add fields with
//! defaults, and never rename one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Access, Admission, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkRoute {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub access: Access,
    /// Gets the events for which `template` names no topic.
    pub topic: String,
    /// The ID that `topic` had when the controller last saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// Structured mode rather than binary.
    pub structured: bool,
    /// Whether we made `topic`, which then goes with the sink.
    pub owns_topic: bool,
    /// Limits on the events that it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Arc<crate::Allowances>>,
    /// `None` if anyone may send.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<Arc<Admission>>,
    /// Knative's `config-features` lets senders come only over TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls_only: bool,
}
