//! The kinds that are reconciled, and all that the store needs to know of each.

use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde_json::Value;
use switchyard_resources::{
    API_VERSION, EventPolicy, KafkaSink, KafkaSource, POLICY_API_VERSION, Reference,
    SINK_API_VERSION, SOURCE_BETA_API_VERSION, Trigger, TriggerSettings, collection_path,
    from_value, group_of, host_service,
};

use crate::key::Key;
use crate::reconcile::{core_reference, may_send};

pub(super) struct Kind {
    pub(super) api_version: &'static str,
    pub(super) kind: &'static str,
    pub(super) plural: &'static str,
    pub(super) ownership: Ownership,
    /// Whether an admitted object has topics that go with it, and so a finalizer.
    pub(super) has_logs: fn(&Value) -> bool,
    /// What Knative's controllers leave on it, and are no longer there to remove.
    pub(super) inherited_finalizers: &'static [&'static str],
    /// The other objects that an admitted one names.
    pub(super) references: fn(&Value) -> Vec<Reference>,
}

/// What makes an object this installation's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ownership {
    Class,
    /// The class of the Broker that it names.
    Broker,
    /// Whose CRD it has, or the flags that take or leave it. Its CRD may be absent.
    Kind,
}

pub(super) static RECONCILED: [Kind; 5] = [
    Kind {
        api_version: API_VERSION,
        kind: "Broker",
        plural: "brokers",
        ownership: Ownership::Class,
        has_logs: |_| true,
        inherited_finalizers: &["brokers.eventing.knative.dev"],
        references: broker_references,
    },
    Kind {
        api_version: API_VERSION,
        kind: "Trigger",
        plural: "triggers",
        ownership: Ownership::Broker,
        has_logs: |_| false,
        inherited_finalizers: &[
            "kafka.triggers.eventing.knative.dev",
            "triggers.eventing.knative.dev",
        ],
        references: trigger_references,
    },
    Kind {
        api_version: SINK_API_VERSION,
        kind: "KafkaSink",
        plural: "kafkasinks",
        ownership: Ownership::Kind,
        has_logs: |sink| from_value::<KafkaSink>(sink).is_ok_and(|it| it.topic_to_make().is_some()),
        inherited_finalizers: &["kafkasinks.eventing.knative.dev"],
        references: sink_references,
    },
    Kind {
        // Knative stores this version. Reading the other would depend on its webhook.
        api_version: SOURCE_BETA_API_VERSION,
        kind: "KafkaSource",
        plural: "kafkasources",
        ownership: Ownership::Kind,
        has_logs: |_| false,
        inherited_finalizers: &["kafkasources.sources.knative.dev"],
        references: source_references,
    },
    Kind {
        api_version: POLICY_API_VERSION,
        kind: "EventPolicy",
        plural: "eventpolicies",
        ownership: Ownership::Kind,
        has_logs: |_| false,
        inherited_finalizers: &[],
        references: policy_references,
    },
];

const DEAD_LETTER_SINK: &str = "/spec/delivery/deadLetterSink/ref";

impl Kind {
    pub(super) fn of(key: &Key) -> Option<&'static Self> {
        RECONCILED.iter().find(|kind| key.is(kind.group(), kind.plural))
    }

    pub(super) fn is_optional(&self) -> bool {
        self.ownership == Ownership::Kind
    }

    pub(super) fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    pub(super) fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(self.group(), self.plural, namespace, name)
    }

    pub(super) fn path(&self, key: &Key) -> String {
        let collection = collection_path(self.api_version, self.plural, Some(key.namespace()));
        format!("{collection}/{}", key.name())
    }

    pub(super) fn resource(&self) -> ApiResource {
        api_resource(self.api_version, self.kind, self.plural)
    }
}

pub(super) fn api_resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

fn references_at(object: &Value, pointers: &[&str]) -> Vec<Reference> {
    pointers.iter().filter_map(|at| Reference::deserialize(object.pointer(at)?).ok()).collect()
}

fn broker_references(object: &Value) -> Vec<Reference> {
    let mut references = references_at(object, &["/spec/config", DEAD_LETTER_SINK]);
    let service = from_value(&object["metadata"]).ok().and_then(|it| host_service(&it));
    references.extend(service.map(|name| core_reference("Service", None, &name)));
    references
}

fn trigger_references(object: &Value) -> Vec<Reference> {
    let mut references = references_at(object, &["/spec/subscriber/ref", DEAD_LETTER_SINK]);
    if let Ok(settings) = from_value::<Trigger>(object).and_then(|it| TriggerSettings::of(&it)) {
        references.extend(settings.selector.into_iter().chain(settings.dependency));
        references.extend(settings.signing_secret.map(|it| core_reference("Secret", None, &it)));
    }
    references
}

fn policy_references(object: &Value) -> Vec<Reference> {
    let senders = from_value::<EventPolicy>(object).unwrap_or_default().spec.from;
    let named = senders.into_iter().filter_map(|sender| sender.reference);
    named.filter(|reference| may_send(&Key::referred(reference, ""))).collect()
}

fn sink_references(object: &Value) -> Vec<Reference> {
    let sink = from_value::<KafkaSink>(object).unwrap_or_default();
    sink.secret().map(|name| core_reference("Secret", None, name)).into_iter().collect()
}

fn source_references(object: &Value) -> Vec<Reference> {
    let mut references = references_at(object, &["/spec/sink/ref", DEAD_LETTER_SINK]);
    let net = from_value::<KafkaSource>(object).unwrap_or_default().spec.net;
    references.extend(net.references().map(|(_, it)| core_reference("Secret", None, &it.name)));
    references
}
