//! The Broker's fields and its CRD. Its rules cannot see annotations; `config/crds/policies.yaml` does.

use serde_json::json;

use crate::crd::{Definition, Schema, column, columns, wide};
use crate::shape::Shape::Closed;
use crate::shape::{DELIVERY, REFERENCE, Shape};
use crate::{BROKER_CLASS, BrokerSpec, BrokerStatus, DeliverySpec};

pub(super) const SPEC: Shape = Closed(&[("config", REFERENCE), ("delivery", DELIVERY)]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<BrokerSpec>();
    spec.reference("config");
    spec.immutable("config", "Broker");
    spec.delivery();
    spec.at("")["default"] = json!({});
    spec.at("delivery")["default"] = json!(DeliverySpec::broker_default());

    let class = format!(".metadata.annotations.{}", BROKER_CLASS.replace('.', "\\."));
    Definition {
        description: "Accepts CloudEvents at an address, and keeps them for its Triggers.",
        ducks: &["addressable"],
        spec,
        status: Schema::open_status_of::<BrokerStatus>(),
        scale: None,
        columns: columns(
            &[column("URL", "string", ".status.address.url")],
            &[wide(column("Class", "string", &class))],
        ),
    }
}
