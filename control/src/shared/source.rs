//! What every kind of source does with its `sink`: resolving it, getting tokens for it, and
//! showing both in the status.

use serde_json::Value;
use switchyard_model::Uid;
use switchyard_resources::{
    AuthStatus, Condition, Conditions, Destination, EffectiveDelivery, Kind, ObjectMeta, Reference,
};

use super::context::{Context, Reconcile};
use super::destination::delivery::Destinations;
use super::destination::direct_target;
use super::identity::{IDENTITY_CREATED, Identity};
use super::row::references_at;
use crate::key::Key;
use crate::runtime::{Lookup, condition};

pub(crate) struct SourceSink {
    /// Set if the sink is one of our Brokers in the same namespace, which takes events directly.
    pub(crate) broker: Option<Uid>,
    pub(crate) destinations: Destinations,
    pub(crate) identity: Identity,
}

impl SourceSink {
    /// `shown` is from the source's stored status.
    pub(crate) fn resolve<K: Reconcile>(
        cx: &mut Context<K>,
        key: &Key,
        metadata: &ObjectMeta,
        sink: &Destination,
        policy: EffectiveDelivery,
        shown: (&Conditions, Option<&AuthStatus>),
    ) -> Self {
        let destinations = Destinations::resolve(cx, sink, key.namespace(), policy);
        let broker = own_broker(cx, sink, key.namespace());
        let identity = cx.identify(key, metadata, shown, destinations.audiences(broker.is_none()));
        Self { broker, destinations, identity }
    }

    pub(crate) fn conditions(&self) -> [Condition; 3] {
        let [sink, dead_letter_sink] = self.destinations.conditions("SinkProvided");
        [sink, dead_letter_sink, condition(IDENTITY_CREATED, &self.identity.created)]
    }
}

/// For the source's row.
pub(crate) fn sink_references(source: &Value) -> Vec<Reference> {
    references_at(source, &["/spec/sink/ref"])
}

fn own_broker(cx: &Lookup, sink: &Destination, namespace: &str) -> Option<Uid> {
    let key = direct_target(sink, namespace, Kind::Broker).filter(|key| !cx.is_foreign(key))?;
    Some(cx.table.broker_named(namespace, key.name())?.uid.clone())
}
