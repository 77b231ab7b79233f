//! What one caller may do.

use std::fmt;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use k8s_openapi::api::authentication::v1::UserInfo;

use super::allowance::{Allowance, Held};
use super::grants::{Granted, Level};
use super::review::Reviewer;
use crate::error::ApiError;

/// Extract it in any admin route, and call [`Self::require`] before looking anything up.
#[derive(Clone)]
pub struct Rights(pub(super) Arc<Caller>);

pub(super) enum Caller {
    Anybody,
    Standalone { subject: String, granted: Granted },
    Kubernetes { user: UserInfo, reviewer: Arc<Reviewer> },
}

/// Reading or changing something.
#[derive(Clone, Copy, Debug)]
pub struct Action<'a> {
    pub(super) level: Level,
    pub(super) what: What<'a>,
    /// `None` spans all namespaces.
    pub(super) namespace: Option<&'a str>,
    pub(super) name: Option<&'a str>,
    /// Only Kubernetes tells it from the whole object.
    pub(super) subresource: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum What<'a> {
    Resource { group: &'a str, plural: &'a str },
    Path(&'a str),
}

impl<'a> Action<'a> {
    /// In all namespaces, until [`Self::within`] narrows it.
    pub fn read(group: &'a str, plural: &'a str) -> Self {
        let what = What::Resource { group, plural };
        Self { level: Level::Read, what, namespace: None, name: None, subresource: None }
    }

    pub fn write(group: &'a str, plural: &'a str) -> Self {
        Self { level: Level::Write, ..Self::read(group, plural) }
    }

    /// Getting a path that tells of every namespace.
    pub fn read_path(path: &'a str) -> Self {
        Self { what: What::Path(path), ..Self::read("", "") }
    }

    /// Putting to a path that concerns every namespace.
    pub fn write_path(path: &'a str) -> Self {
        Self { level: Level::Write, ..Self::read_path(path) }
    }

    pub fn within(self, namespace: impl Into<Option<&'a str>>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: &'a str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn subresource(self, name: &'a str) -> Self {
        Self { subresource: Some(name), ..self }
    }
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.level == Level::Write { "write" } else { "read" };
        let part = self.subresource.map(|name| format!("/{name}")).unwrap_or_default();
        match (self.what, self.namespace) {
            (What::Path(path), _) => write!(f, "{verb} {path}"),
            (What::Resource { plural, .. }, None) => {
                write!(f, "{verb} {plural}{part} in all namespaces")
            }
            (What::Resource { plural, .. }, Some(namespace)) => {
                write!(f, "{verb} {plural}{part} in namespace {namespace:?}")
            }
        }
    }
}

impl Rights {
    /// Those of a caller on an open port.
    pub fn unlimited() -> Self {
        Self(Arc::new(Caller::Anybody))
    }

    /// `None` on an open port.
    pub fn subject(&self) -> Option<&str> {
        match &*self.0 {
            Caller::Anybody => None,
            Caller::Standalone { subject, .. } => Some(subject),
            Caller::Kubernetes { user, .. } => Some(user.username.as_deref().unwrap_or_default()),
        }
    }

    /// Fails only if Kubernetes cannot be asked.
    pub async fn allow(&self, action: Action<'_>) -> Result<bool, ApiError> {
        match &*self.0 {
            Caller::Anybody => Ok(true),
            Caller::Standalone { granted, .. } => Ok(granted.cover(action.level, action.namespace)),
            Caller::Kubernetes { user, reviewer } => reviewer.allows(user, action).await,
        }
    }

    /// For a question that is asked of many namespaces, or at every poll. Kubernetes's answer may
    /// be half a minute old, and waits its turn behind others of this kind.
    pub async fn allow_in_bulk(&self, action: Action<'_>) -> Result<bool, ApiError> {
        match &*self.0 {
            Caller::Kubernetes { user, reviewer } => reviewer.allows_in_bulk(user, action).await,
            _ => self.allow(action).await,
        }
    }

    pub async fn require(&self, action: Action<'_>) -> Result<(), ApiError> {
        if self.allow(action).await? {
            return Ok(());
        }
        let subject = self.subject().unwrap_or_default();
        Err(ApiError::new(403, "Forbidden", format!("{subject:?} may not {action}")))
    }

    /// Takes `amount` from this caller's share, or refuses with 429.
    pub fn hold(&self, allowance: &'static Allowance, amount: usize) -> Result<Held, ApiError> {
        allowance.take(self.subject().map(shareholder), amount)
    }
}

/// A tenant can make any number of ServiceAccounts, so those of a namespace have one share.
fn shareholder(subject: &str) -> &str {
    let account = subject.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':'));
    account.map_or(subject, |(_, name)| &subject[..subject.len() - name.len()])
}

impl<S: Sync> FromRequestParts<S> for Rights {
    type Rejection = ApiError;

    /// A route that no gate stands before is closed, not open.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let rights = parts.extensions.get().cloned();
        rights.ok_or_else(|| ApiError::new(401, "Unauthorized", "the caller is not known"))
    }
}

#[cfg(test)]
mod tests {
    use super::shareholder;

    #[test]
    fn the_service_accounts_of_a_namespace_have_one_share() {
        assert_eq!(shareholder("system:serviceaccount:shop:a"), "system:serviceaccount:shop:");
        assert_eq!(shareholder("system:serviceaccount:shop:b"), "system:serviceaccount:shop:");
        assert_eq!(shareholder("system:serviceaccount:bank:a"), "system:serviceaccount:bank:");
        assert_eq!(shareholder("oidc:ann"), "oidc:ann");
    }
}
