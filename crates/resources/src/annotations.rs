//! Annotations that change behaviour, read into types.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::error::{Problems, from_value, hint};
use crate::meta::annotation_path;
use crate::shape::Shape;
use crate::{FieldError, ObjectMeta, yaml};

pub(crate) const PARTITION_ORDER: &str = "kafka.eventing.knative.dev/delivery.order";
pub(crate) const DEPENDENCY_KEY: &str = "knative.dev/dependency";
const OWN_PREFIX: &str = "switchyard.dev/";

/// Whether an annotation of one of our kinds is as good as part of its spec.
pub fn changes_behaviour(annotation: &str) -> bool {
    annotation.starts_with(OWN_PREFIX) || [PARTITION_ORDER, DEPENDENCY_KEY].contains(&annotation)
}

/// Objects of other kinds take none of our annotations.
pub(crate) fn check_none(metadata: &ObjectMeta, kind: &str) -> Result<(), Vec<FieldError>> {
    Annotations::of(metadata).finish(kind, ())
}

/// Remembers which annotations were asked for, so that any other of ours can be refused.
pub(crate) struct Annotations<'a> {
    metadata: &'a ObjectMeta,
    pub(crate) known: Vec<&'static str>,
    pub(crate) problems: Problems,
}

impl<'a> Annotations<'a> {
    pub(crate) fn of(metadata: &'a ObjectMeta) -> Self {
        Self { metadata, known: Vec::new(), problems: Problems::default() }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.metadata.annotation(key).is_some()
    }

    pub(crate) fn read<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.known.extend(key.strip_prefix(OWN_PREFIX));
        let text = self.metadata.annotation(key)?;
        self.problems.check(&annotation_path(key), parse(text))
    }

    /// For a value with fields of its own. `parse` is also given the annotation's path.
    pub(crate) fn read_nested<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str, &str) -> Result<T, Vec<FieldError>>,
    ) -> Option<T> {
        let parsed = self.read(key, |text| Ok(parse(text, &annotation_path(key))))?;
        self.problems.absorb(parsed)
    }

    pub(crate) fn finish<T>(mut self, kind: &str, settings: T) -> Result<T, Vec<FieldError>> {
        for key in self.metadata.annotations.keys() {
            let Some((prefix, name)) = key.split_at_checked(OWN_PREFIX.len()) else { continue };
            let message = if prefix == OWN_PREFIX && !self.known.contains(&name) {
                format!("is not a supported {kind} annotation{}", hint(name, &self.known))
            } else if prefix != OWN_PREFIX && prefix.eq_ignore_ascii_case(OWN_PREFIX) {
                format!("must start with `{OWN_PREFIX}`, in lower case")
            } else {
                continue;
            };
            self.problems.add(annotation_path(key), message);
        }
        self.problems.finish(settings)
    }
}

pub(crate) fn number<T>(text: &str, bounds: RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    text.trim().parse().ok().filter(|number| bounds.contains(number)).ok_or_else(|| {
        format!("{text:?} is not a whole number from {} to {}", bounds.start(), bounds.end())
    })
}

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is neither `true` nor `false`"))
}

/// Reads the JSON or YAML inside an annotation.
pub(crate) fn nested<T: DeserializeOwned>(
    text: &str,
    shape: Shape,
    path: &str,
) -> Result<T, Vec<FieldError>> {
    let mut value = yaml::fragment(text, shape).map_err(|it| vec![FieldError::new(path, it)])?;
    let mut problems = Problems::default();
    shape.check(&mut value, path, &mut problems);
    problems.finish(())?;
    from_value(&value)
}
