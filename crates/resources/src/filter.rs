//! The filter dialects, as written in `spec.filters`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

/// Attribute names and what each must be like. All must hold.
pub type AttributeTests = BTreeMap<String, String>;

/// One entry of `spec.filters`. Admission allows at most one dialect; with none it passes.
/// It is stored in revisions, so fields are never renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Dialects", rename_all = "lowercase")]
pub enum Filter {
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
    #[default]
    #[serde(untagged, serialize_with = "empty_mapping")]
    Empty,
}

fn empty_mapping<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    AttributeTests::new().serialize(serializer)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Dialects {
    exact: Option<AttributeTests>,
    prefix: Option<AttributeTests>,
    suffix: Option<AttributeTests>,
    regex: Option<AttributeTests>,
    glob: Option<AttributeTests>,
    all: Option<Vec<Filter>>,
    any: Option<Vec<Filter>>,
    not: Option<Box<Filter>>,
    cesql: Option<String>,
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
