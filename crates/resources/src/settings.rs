//! Annotations that change behaviour, read into types.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Problems, hint};
use crate::meta::annotation_path;
use crate::pacing::PARTITION_ORDER;
use crate::sharing::{ALLOWED_NAMESPACES, Guests, HOST_NAME, service_name};
use crate::{Broker, FieldError, IsoDuration, ObjectMeta, Quota, QuotaScope, names};

pub const BROKER_CLASS: &str = "eventing.knative.dev/broker.class";
pub const DEFAULT_BROKER_CLASS: &str = "Switchyard";
pub const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
pub const DEFAULT_MAX_HOPS: u32 = 255;
pub const MAX_HOPS: u32 = 10_000;
pub const MAX_PARTITIONS: u32 = 1024;
pub const MIN_RETENTION: Duration = Duration::from_secs(1);

pub(crate) const EXTERNAL_TOPIC: &str = "kafka.eventing.knative.dev/external.topic";
pub(crate) const PARTITIONS: &str = "switchyard.dev/partitions";
pub(crate) const DEPENDENCY_KEY: &str = "knative.dev/dependency";
const OWN_PREFIX: &str = "switchyard.dev/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerSettings {
    /// The attribute that keys records.
    pub partition_by: String,
    /// `None` leaves it to `spec.config`, and then to the server.
    pub partitions: Option<u32>,
    /// `None` leaves it to `spec.config`, and then to [`DEFAULT_RETENTION`].
    pub retention: Option<Duration>,
    pub max_hops: u32,
    /// A topic that must exist, and is never created or deleted.
    pub external_topic: Option<String>,
}

impl BrokerSettings {
    pub fn of(broker: &Broker) -> Result<Self, Vec<FieldError>> {
        let mut annotations = Annotations::of(&broker.metadata);
        annotations.read(BROKER_CLASS, names::check_path_segment);
        annotations.read(ALLOWED_NAMESPACES, Guests::check);
        annotations.read(HOST_NAME, |text| service_name(text, &broker.metadata.name));
        Quota::read(&mut annotations, QuotaScope::Broker);
        let settings = Self {
            partition_by: annotations
                .read("switchyard.dev/partition-by", partition_attribute)
                .unwrap_or_else(|| "partitionkey".to_owned()),
            partitions: annotations.read(PARTITIONS, |text| number(text, 1..=MAX_PARTITIONS)),
            retention: annotations.read("switchyard.dev/retention", retention),
            max_hops: annotations
                .read("switchyard.dev/max-hops", |text| number(text, 1..=MAX_HOPS))
                .unwrap_or(DEFAULT_MAX_HOPS),
            external_topic: annotations
                .read(EXTERNAL_TOPIC, |name| names::check_topic(name).map(|()| name.to_owned())),
        };
        annotations.finish("Broker", settings)
    }
}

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

fn partition_attribute(name: &str) -> Result<String, String> {
    if name == "data" {
        return Err("`data` is not an attribute".to_owned());
    }
    names::check_attribute(name).map(|()| name.to_owned())
}

fn retention(text: &str) -> Result<Duration, String> {
    let retention = text.parse::<IsoDuration>()?.duration();
    if retention < MIN_RETENTION {
        return Err(format!("{text:?} is shorter than the least retention, `PT1S`"));
    }
    Ok(retention)
}
