//! Kubernetes's rules for names, and the API paths made from them.

use crate::error::check_bytes;

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;
pub(crate) const MAX_TOPIC: usize = 249;

/// The lower-case plural that stands for a kind in API paths.
pub fn plural_of(kind: &str) -> String {
    let kind = kind.to_lowercase();
    if kind == "endpoints" {
        return kind;
    }
    if ["s", "x", "ch", "sh"].iter().any(|end| kind.ends_with(end)) {
        return kind + "es";
    }
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ => kind + "s",
    }
}

/// Whether the standalone API keeps objects of this kind in a namespace.
pub fn is_namespaced(api_version: &str, kind: &str) -> bool {
    (api_version, kind) != ("v1", "Namespace")
}

/// The group of `group/version`; empty for the core API's bare `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The path of a collection: in one namespace or, with `None`, in all.
pub fn collection_path(api_version: &str, plural: &str, namespace: Option<&str>) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{api_version}/{plural}"),
    }
}

fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn require(valid: bool, text: &str, limit: usize, rule: &str) -> Result<(), String> {
    if text.is_empty() {
        return Err("is required".to_owned());
    }
    check_bytes(text, limit)?;
    if valid { Ok(()) } else { Err(format!("{text:?} is not valid: {rule}")) }
}

/// A namespace's name: one DNS label.
pub fn check_label(name: &str) -> Result<(), String> {
    let rule = "use lower-case letters, digits and '-', with a letter or digit at each end";
    require(is_word(name, is_lower_alphanumeric, "-"), name, MAX_LABEL, rule)
}

/// The name of a Broker, a Trigger and most other objects: DNS labels joined by dots.
pub fn check_subdomain(name: &str) -> Result<(), String> {
    let rule = "use lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    let valid = name.split('.').all(|part| is_word(part, is_lower_alphanumeric, "-"));
    require(valid, name, MAX_SUBDOMAIN, rule)
}

/// The name of an object of any kind, which must be safe as one segment of a path.
pub fn check_path_segment(name: &str) -> Result<(), String> {
    let valid = is_word(name, |c| c.is_ascii_alphanumeric(), "-_.:");
    let rule = "use letters, digits, '-', '_', '.' and ':', with a letter or digit at each end";
    require(valid, name, MAX_SUBDOMAIN, rule)
}

pub(crate) fn check_api_version(api_version: &str) -> Result<(), String> {
    let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
    let valid = check_subdomain(group).is_ok() && check_label(version).is_ok();
    require(valid, api_version, MAX_SUBDOMAIN, "write `v1` or `GROUP/VERSION`")
}

pub(crate) fn check_kind(kind: &str) -> Result<(), String> {
    let valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
        && kind.chars().all(|c| c.is_ascii_alphanumeric());
    require(valid, kind, MAX_LABEL, "use letters and digits, starting with a capital")
}

/// The key of a label or an annotation: `name` or `dns.prefix/name`.
pub(crate) fn check_key(key: &str) -> Result<(), String> {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    if check_subdomain(prefix).is_ok() && !name.is_empty() && check_label_value(name).is_ok() {
        return Ok(());
    }
    Err(format!(
        "is not a valid key: write `NAME` or `DNS.PREFIX/NAME`, where NAME has up to {MAX_LABEL} \
         letters, digits, '-', '_' and '.'"
    ))
}

pub fn check_label_value(value: &str) -> Result<(), String> {
    if value.is_empty() {
        return Ok(());
    }
    let rule = "use letters, digits, '-', '_' and '.', with a letter or digit at each end";
    require(is_word(value, |c| c.is_ascii_alphanumeric(), "-_."), value, MAX_LABEL, rule)
}

/// The name of an event attribute, as a filter or an annotation may give it.
pub(crate) fn check_attribute(name: &str) -> Result<(), String> {
    if name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_lower_alphanumeric)
    {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not an attribute name: use lower-case letters and digits, a letter first"
    ))
}

pub(crate) fn is_topic_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

pub(crate) fn check_topic(name: &str) -> Result<(), String> {
    let valid = !matches!(name, "." | "..") && name.chars().all(is_topic_char);
    require(valid, name, MAX_TOPIC, "a topic's name has letters, digits, '.', '_' and '-'")
}
