//! Which Triggers a replay or skip is for.

use std::sync::Arc;

use switchyard_control::{Action, ApiError};
use switchyard_model::{BrokerRoute, Revision, TriggerRoute};
use switchyard_resources::{GROUP, Kind};

use crate::Admin;
use crate::request::{no_broker, not_found, unavailable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Trigger,
    /// Its Triggers, less those of guests, which belong to other tenants.
    Broker,
}

impl Subject {
    pub(super) fn plural(self) -> &'static str {
        match self {
            Self::Trigger => Kind::Trigger.plural(),
            Self::Broker => Kind::Broker.plural(),
        }
    }

    /// Either way it is Triggers that are affected: one, or any in the namespace.
    pub(super) fn right<'a>(
        self,
        level: impl FnOnce(&'a str, &'a str) -> Action<'a>,
        namespace: &'a str,
        name: &'a str,
    ) -> Action<'a> {
        let action = level(GROUP, Kind::Trigger.plural()).within(namespace);
        if self == Self::Trigger { action.named(name) } else { action }
    }
}

pub(super) struct Scope {
    pub(super) broker: Arc<BrokerRoute>,
    /// Never empty.
    pub(super) triggers: Vec<Arc<TriggerRoute>>,
    pub(super) revision: Revision,
}

impl Scope {
    pub(super) async fn find(
        admin: &Admin,
        subject: Subject,
        namespace: &str,
        name: &str,
    ) -> Result<Self, ApiError> {
        admin.routes.catch_up().await.map_err(unavailable)?;
        let table = admin.routes.current();
        let candidates = match subject {
            Subject::Trigger => table.triggers().clone(),
            Subject::Broker => {
                let broker = table.broker_named(namespace, name);
                table.triggers_of(&broker.ok_or_else(|| no_broker(namespace, name))?.uid)
            }
        };
        let is_meant = |route: &&Arc<TriggerRoute>| {
            !route.deleted
                && route.namespace == namespace
                && (subject == Subject::Broker || route.name == name)
        };
        let triggers: Vec<_> = candidates.values().filter(is_meant).cloned().collect();
        let Some(broker) = triggers.first().and_then(|it| table.brokers().get(&it.broker)) else {
            let message = match subject {
                Subject::Trigger => {
                    format!("there is no Trigger {namespace}/{name} that is subscribed to a Broker")
                }
                Subject::Broker => format!("the Broker {name} has no Trigger in {namespace}"),
            };
            return Err(not_found(message));
        };
        Ok(Self { broker: broker.clone(), triggers, revision: table.revision })
    }
}
