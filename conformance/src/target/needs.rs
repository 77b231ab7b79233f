//! What a check may ask of a target, and why one that lacks it cannot be checked.

use super::Target;

/// The error of a check that cannot be made on this target, with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotApplicable(pub &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Something refuses writes that break the rules: a webhook, CRD rules or a standalone server.
    Admission,
    /// Something fills in defaults as an object is written.
    Defaulting,
    /// `spec` takes Switchyard's own fields, beside the annotations.
    OwnSchema,
    /// Switchyard's metrics and dead-letter store can be read.
    AdminPort,
    Kubernetes,
}

impl Target {
    pub fn offers(&self, need: Need) -> Result<(), NotApplicable> {
        let own_crds = self.cluster.as_ref().map(|cluster| cluster.own_crds);
        let (offered, otherwise) = match need {
            Need::Admission => (self.admission, "nothing admits writes here (--no-admission)"),
            Need::Defaulting => (
                self.admission && own_crds != Some(true),
                "only a webhook can fill in defaults, and this cluster has none",
            ),
            Need::OwnSchema => (own_crds != Some(false), "Knative's CRDs lack this field"),
            Need::AdminPort => (
                !self.is_kubernetes() || self.admin_url.is_some(),
                "it reads Switchyard's admin port (--admin-url)",
            ),
            Need::Kubernetes => (self.is_kubernetes(), "it needs Kubernetes"),
        };
        if offered { Ok(()) } else { Err(NotApplicable(otherwise)) }
    }
}
