//! The filter dialects, as written in `spec.filters`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Attribute names and what each must be like. All must hold.
pub type AttributeTests = BTreeMap<String, String>;

/// One entry of `spec.filters`. Admission allows at most one dialect; with none it passes.
/// It is stored in revisions, so fields are never renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Dialects", into = "Dialects")]
pub enum Filter {
    #[default]
    Empty,
    Exact(AttributeTests),
    Prefix(AttributeTests),
    Suffix(AttributeTests),
    Regex(AttributeTests),
    Glob(AttributeTests),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Cesql(String),
    Cel(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Dialects {
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<AttributeTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<AttributeTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suffix: Option<AttributeTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    regex: Option<AttributeTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    glob: Option<AttributeTests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    all: Option<Vec<Filter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    any: Option<Vec<Filter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not: Option<Box<Filter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cesql: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cel: Option<String>,
}

impl TryFrom<Dialects> for Filter {
    type Error = &'static str;

    fn try_from(given: Dialects) -> Result<Self, Self::Error> {
        let dialects = [
            given.exact.map(Self::Exact),
            given.prefix.map(Self::Prefix),
            given.suffix.map(Self::Suffix),
            given.regex.map(Self::Regex),
            given.glob.map(Self::Glob),
            given.all.map(Self::All),
            given.any.map(Self::Any),
            given.not.map(Self::Not),
            given.cesql.map(Self::Cesql),
            given.cel.map(Self::Cel),
        ];
        let mut named = dialects.into_iter().flatten();
        match (named.next(), named.next()) {
            (only, None) => Ok(only.unwrap_or_default()),
            _ => Err("has more than one dialect; make each an entry of its own, or use `all`"),
        }
    }
}

impl From<Filter> for Dialects {
    fn from(filter: Filter) -> Self {
        let mut dialects = Self::default();
        match filter {
            Filter::Empty => {}
            Filter::Exact(tests) => dialects.exact = Some(tests),
            Filter::Prefix(tests) => dialects.prefix = Some(tests),
            Filter::Suffix(tests) => dialects.suffix = Some(tests),
            Filter::Regex(tests) => dialects.regex = Some(tests),
            Filter::Glob(tests) => dialects.glob = Some(tests),
            Filter::All(filters) => dialects.all = Some(filters),
            Filter::Any(filters) => dialects.any = Some(filters),
            Filter::Not(filter) => dialects.not = Some(filter),
            Filter::Cesql(source) => dialects.cesql = Some(source),
            Filter::Cel(source) => dialects.cel = Some(source),
        }
        dialects
    }
}
