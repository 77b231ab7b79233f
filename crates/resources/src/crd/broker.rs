//! The Broker's definition. Its rules cannot see annotations; `config/crds/policies.yaml` does.

use serde_json::json;

use super::{Definition, Schema, column, columns, wide};
use crate::{API_VERSION, BROKER_CLASS, BrokerSpec, BrokerStatus, DeliverySpec};

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<BrokerSpec>();
    spec.reference("config");
    spec.immutable("config", "Broker");
    spec.delivery();
    spec.at("")["default"] = json!({});
    spec.at("delivery")["default"] = json!(DeliverySpec::broker_default());

    let mut status = Schema::status_of::<BrokerStatus>();
    // Controllers of other classes write fields of their own.
    status.keep_unknown("");

    let class = format!(".metadata.annotations.{}", BROKER_CLASS.replace('.', "\\."));
    Definition {
        api_versions: &[API_VERSION],
        kind: "Broker",
        description: "Accepts CloudEvents at an address, and keeps them for its Triggers.",
        ducks: &["addressable"],
        spec,
        status,
        scale: None,
        columns: columns(
            &[column("URL", "string", ".status.address.url")],
            &[wide(column("Class", "string", &class))],
        ),
    }
}
