//! What Knative's Kafka broker leaves on a Broker: its class and its topic.

use switchyard_resources::{BROKER_CLASS, ObjectMeta};

use crate::config::ControlConfig;

/// The status annotation that pins a Broker's topic.
pub(crate) const PINNED_TOPIC: &str = "default.topic";

/// Whether Brokers of this class must take and deliver all that Knative's Kafka broker does.
pub(crate) fn is_knatives_class(class: Option<&str>) -> bool {
    matches!(class, Some("Kafka" | "KafkaNamespaced"))
}

pub(crate) fn has_knatives_class(config: &ControlConfig, broker: &ObjectMeta) -> bool {
    let default = || config.kubernetes.as_ref()?.default_class.as_deref();
    is_knatives_class(broker.annotation(BROKER_CLASS).or_else(default))
}
