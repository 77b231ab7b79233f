//! What a request's path points at.

use crate::error::ApiError;
use crate::key::{Key, prefix};

pub(super) enum Target<'a> {
    CoreVersions,
    Groups,
    Group(&'a str),
    Resources { group: &'a str, version: &'a str },
    Collection(Collection<'a>),
    Object { collection: Collection<'a>, key: Key, status: bool },
}

pub(super) struct Collection<'a> {
    pub(super) group: &'a str,
    pub(super) version: &'a str,
    pub(super) plural: &'a str,
    /// `None` spans all namespaces.
    pub(super) namespace: Option<&'a str>,
}

impl Collection<'_> {
    pub(super) fn prefix(&self) -> String {
        prefix(self.group, self.plural, self.namespace)
    }

    pub(super) fn api_version(&self) -> String {
        api_version(self.group, self.version)
    }

    pub(super) fn key(&self, name: &str) -> Key {
        Key::new(self.group, self.plural, self.namespace.unwrap_or_default(), name)
    }
}

pub(super) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

impl<'a> Target<'a> {
    pub(super) fn parse(path: &'a str) -> Result<Self, ApiError> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let target = match segments[..] {
            _ if segments.contains(&"") => None,
            ["api"] => Some(Self::CoreVersions),
            ["apis"] => Some(Self::Groups),
            ["apis", group] => Some(Self::Group(group)),
            ["api", "v1", ref rest @ ..] => Self::within("", "v1", rest),
            ["apis", group, version, ref rest @ ..] => Self::within(group, version, rest),
            _ => None,
        };
        target.ok_or_else(|| nothing_at(path))
    }

    fn within(group: &'a str, version: &'a str, rest: &[&'a str]) -> Option<Self> {
        let (namespace, rest) = match rest {
            ["namespaces", _, "status"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let Some((plural, rest)) = rest.split_first() else {
            return Some(Self::Resources { group, version });
        };
        let collection = Collection { group, version, plural, namespace };
        match rest {
            [] => Some(Self::Collection(collection)),
            [name] | [name, "status"] => Some(Self::Object {
                key: collection.key(name),
                collection,
                status: rest.len() == 2,
            }),
            _ => None,
        }
    }
}

pub(super) fn nothing_at(path: &str) -> ApiError {
    ApiError::new(404, "NotFound", format!("there is no resource at {path}"))
}
