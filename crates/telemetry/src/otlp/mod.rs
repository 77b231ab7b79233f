//! OTLP over HTTP, for traces and metrics alike.

mod collector;
mod sender;
pub(crate) mod variables;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::SystemTime;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;

pub use self::collector::{Collector, Signal, is_set_by_env};
pub use self::sender::Sender;
use self::variables::{Variables, pairs};

const NAME: &str = "switchyard";
const VERSION: &str = env!("CARGO_PKG_VERSION");

static RESOURCE: LazyLock<Resource> = LazyLock::new(|| {
    let variables = Variables::PROCESS;
    let mut attributes = BTreeMap::from([
        ("service.name".to_owned(), NAME.to_owned()),
        ("service.version".to_owned(), VERSION.to_owned()),
        // Without it a back end would take the counters of all replicas for one series.
        ("service.instance.id".to_owned(), uuid::Uuid::new_v4().to_string()),
    ]);
    attributes.extend(variables.text("HOSTNAME").map(|host| ("host.name".to_owned(), host)));
    match variables.read("OTEL_RESOURCE_ATTRIBUTES", pairs) {
        Ok(given) => attributes.extend(given.unwrap_or_default()),
        Err(error) => tracing::warn!(error, "ignoring a variable"),
    }
    attributes
        .extend(variables.text("OTEL_SERVICE_NAME").map(|it| ("service.name".to_owned(), it)));
    let attributes = attributes.iter().map(|(key, value)| text(key, value)).collect();
    Resource { attributes, ..Default::default() }
});

/// Describes this process.
pub fn resource() -> Resource {
    RESOURCE.clone()
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope { name: NAME.into(), version: VERSION.into(), ..Default::default() }
}

pub fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}

pub(crate) fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

pub fn unix_nanos(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(u64::MAX)
}
