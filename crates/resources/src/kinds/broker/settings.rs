//! A Broker's annotations, read into types.

use std::time::Duration;

use super::sharing::{ALLOWED_NAMESPACES, Guests, HOST_NAME, service_name};
use crate::annotations::{Annotations, number};
use crate::{Broker, FieldError, IsoDuration, MAX_PARTITIONS, Quota, QuotaScope, names};

pub const BROKER_CLASS: &str = "eventing.knative.dev/broker.class";
pub const DEFAULT_BROKER_CLASS: &str = "Switchyard";
pub const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
pub const DEFAULT_MAX_HOPS: u32 = 255;
pub const MAX_HOPS: u32 = 10_000;
pub const MIN_RETENTION: Duration = Duration::from_secs(1);

pub(super) const EXTERNAL_TOPIC: &str = "kafka.eventing.knative.dev/external.topic";
pub(super) const PARTITIONS: &str = "switchyard.dev/partitions";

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
