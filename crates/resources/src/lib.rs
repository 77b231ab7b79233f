//! The Knative kinds that Switchyard serves: their types, defaults and validation, and the
//! manifests that hold them. Objects travel as JSON values; the types are views of what is read.

mod admission;
mod broker;
mod broker_config;
pub mod columns;
mod condition;
pub mod crd;
mod delivery;
mod delivery_status;
mod destination;
mod destination_url;
mod duration;
mod error;
mod filter;
mod filter_shape;
mod kafka;
mod kinds;
pub mod manifest;
mod meta;
pub mod names;
mod pacing;
mod policy;
mod quota;
mod sender;
mod settings;
mod shape;
mod sharing;
pub mod text;
mod trigger;
mod trigger_settings;

pub use admission::{BROKER_LABEL, admit, check_identity};
pub use broker::{Broker, BrokerSpec, BrokerStatus};
pub use broker_config::BrokerConfig;
pub use condition::{Condition, ConditionStatus, Conditions, READY};
pub use delivery::{BackoffPolicy, DeliveryFormat, DeliverySpec, EffectiveDelivery};
pub use delivery_status::{DELIVERING, DeliveryState, DeliveryStatus, LastError};
pub use destination::{Addressable, Destination, MAX_URI_BYTES, Reference};
pub use destination_url::DestinationUrl;
pub use duration::{IsoDuration, MAX_DURATION};
pub use error::{FieldError, field_path, from_value, nearest};
pub use filter::{AttributeTests, Filter};
pub use filter_shape::{MAX_FILTER_DEPTH, MAX_FILTERS};
pub use kafka::{
    CeAttributes, CeOverrides, ContentMode, EXTRACT, InitialOffset, KafkaSink, KafkaSinkSettings,
    KafkaSinkSpec, KafkaSinkStatus, KafkaSource, KafkaSourceSettings, KafkaSourceSpec,
    KafkaSourceStatus, KeyType, MAX_BOOTSTRAP_SERVERS, MAX_CONSUMERS, MAX_SOURCE_TOPICS, Net,
    SINK_API_VERSION, SOURCE_API_VERSION, SOURCE_BETA_API_VERSION, SOURCES_GROUP, Sasl,
    SecretKeyRef, SecretValue, SinkAuth, SourceOrdering, TOPIC_OWNER, TOPIC_TEMPLATE, Tls,
    TopicTemplate,
};
pub use kinds::Kind;
pub use meta::{MAX_ANNOTATION_BYTES, ObjectMeta};
pub use names::{collection_path, group_of, is_namespaced, plural_of};
pub use pacing::{DeliveryOrder, MAX_BATCH_SIZE, MAX_IN_FLIGHT, PAUSED, Pacing, StartAt};
pub use policy::{
    AppliedPolicy, EventPolicy, EventPolicySpec, EventPolicyStatus, MAX_POLICY_ENTRIES,
    MAX_SUBJECT_BYTES, POLICY_API_VERSION, PolicySender, PolicyTarget, audience_of,
};
pub use quota::{DefaultQuotas, Quota, QuotaScope};
pub use sender::{AuthStatus, Sender};
pub use settings::{
    BROKER_CLASS, BrokerSettings, DEFAULT_BROKER_CLASS, DEFAULT_MAX_HOPS, DEFAULT_RETENTION,
    MAX_HOPS, MAX_PARTITIONS, MIN_RETENTION, changes_behaviour,
};
pub use sharing::{ALLOWED_NAMESPACES, Guests, HOST_NAME, SERVICE_SUFFIX, host_service};
pub use trigger::{Trigger, TriggerFilter, TriggerSpec, TriggerStatus};
pub use trigger_settings::{TriggerSettings, parse_filters};

/// The kinds that Switchyard serves, each with its API versions, the preferred one first.
pub const KINDS: [(&str, &[&str]); 5] = [
    ("Broker", &[API_VERSION]),
    ("Trigger", &[API_VERSION]),
    ("KafkaSink", &[SINK_API_VERSION]),
    ("KafkaSource", &[SOURCE_API_VERSION, SOURCE_BETA_API_VERSION]),
    ("EventPolicy", &[POLICY_API_VERSION]),
];

pub const GROUP: &str = "eventing.knative.dev";
/// The `apiVersion` of Brokers and Triggers.
pub const API_VERSION: &str = "eventing.knative.dev/v1";

const UNSUPPORTED: &str = "is not supported by this version of Switchyard";
