//! Where events go: a URL, or a reference to an object that has one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{ParseError, Url};

use crate::error::{Problems, check_bytes};
use crate::names;

pub const MAX_URI_BYTES: usize = 8 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Destination {
    /// A Service, or any object with an address in its status.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// Absolute when alone; otherwise relative to the reference's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// PEM certificates of the authorities to trust for this destination.
    #[serde(rename = "CACerts", skip_serializing_if = "Option::is_none")]
    pub ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of one of the target's `status.addresses`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// One address in an object's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Addressable {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(rename = "CACerts", skip_serializing_if = "Option::is_none")]
    pub ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
}

impl Destination {
    pub(crate) fn validate(&self, path: &str, problems: &mut Problems) {
        match (&self.reference, &self.uri) {
            (None, None) => problems.add(path, "needs `uri`, `ref` or both"),
            (reference, Some(uri)) => {
                problems.check(&format!("{path}.uri"), check_uri(uri, reference.is_some()));
            }
            (Some(_), None) => {}
        }
        if let Some(reference) = &self.reference {
            reference.validate(&format!("{path}.ref"), problems);
        }
        let is_pem = |pem: &str| pem.is_empty() || pem.contains("-----BEGIN CERTIFICATE-----");
        if !self.ca_certs.as_deref().is_none_or(is_pem) {
            problems.add(format!("{path}.CACerts"), "holds no PEM certificate");
        }
    }
}

fn check_uri(uri: &str, relative: bool) -> Result<(), String> {
    check_bytes(uri, MAX_URI_BYTES)?;
    // In a malformed URL there is no telling which part is a password.
    let quoted = if uri.contains(['@', '?', '#']) { "it".into() } else { format!("{uri:?}") };
    // The URL parser would drop some of these without a word.
    if uri.trim() != uri || uri.contains(char::is_control) {
        return Err(format!("{quoted} has a control character, or a space at one end"));
    }
    let parsed = Url::parse(uri);
    if relative {
        let names_host = uri.chars().take_while(|c| matches!(c, '/' | '\\')).count() > 1;
        return match parsed {
            Err(ParseError::RelativeUrlWithoutBase) if !names_host => Ok(()),
            _ => Err(format!("{quoted} must be relative, such as `/path`, because `ref` is set")),
        };
    }
    let has_host = uri.split_once("://").is_some_and(|(scheme, rest)| {
        matches!(scheme.to_lowercase().as_str(), "http" | "https") && !rest.starts_with('/')
    });
    if !has_host {
        return Err(format!("{quoted} must be an absolute http:// or https:// URL with a host"));
    }
    parsed.map(drop).map_err(|error| format!("{quoted} is not a URL: {error}"))
}

impl Reference {
    /// The target's namespace, given that of the object that holds the reference.
    pub fn namespace_or<'a>(&'a self, owner: &'a str) -> &'a str {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(owner)
    }

    pub(crate) fn validate(&self, path: &str, problems: &mut Problems) {
        problems.check(&format!("{path}.apiVersion"), names::check_api_version(&self.api_version));
        problems.check(&format!("{path}.kind"), names::check_kind(&self.kind));
        problems.check(&format!("{path}.name"), names::check_path_segment(&self.name));
        if let Some(namespace) = self.namespace.as_deref().filter(|name| !name.is_empty()) {
            problems.check(&format!("{path}.namespace"), names::check_label(namespace));
        }
    }
}
