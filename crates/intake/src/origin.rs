//! Where events come from and where they go, which together decide the rules that they meet.

use std::sync::Arc;

use switchyard_event::json::Extensions;
use switchyard_model::{Admission, BrokerRoute, SinkRoute, TriggerRoute, Uid};

/// A `subject` is who the recipient's policies take the sender for.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A POST to the ingress. It has no subject while authentication is off.
    Request { subject: Option<&'a str>, is_our_delivery: bool },
    /// What a Trigger's subscriber answered.
    Reply { subject: &'a str, trigger: &'a TriggerRoute },
    /// A source's events, on their way to a Broker.
    Source { subject: &'a str },
    /// Dead letters that go back to this Trigger alone.
    Redrive { trigger: &'a TriggerRoute },
    /// A delivery to a KafkaSink. `keyed_by` names the attribute that keyed its events so far.
    Delivery { subject: &'a str, keyed_by: Option<&'a str> },
}

impl<'a> Origin<'a> {
    pub(crate) fn keyed_by(self) -> Option<&'a str> {
        if let Self::Delivery { keyed_by, .. } = self { keyed_by } else { None }
    }
}

pub enum Recipient {
    Broker(Arc<BrokerRoute>),
    Sink(Arc<SinkRoute>),
}

impl Recipient {
    pub fn namespace(&self) -> &str {
        match self {
            Self::Broker(broker) => &broker.namespace,
            Self::Sink(sink) => &sink.namespace,
        }
    }

    pub fn is_tls_only(&self) -> bool {
        match self {
            Self::Broker(broker) => broker.tls_only,
            Self::Sink(sink) => sink.tls_only,
        }
    }

    /// What the extensions of its structured events may be.
    pub fn extensions(&self) -> Extensions {
        match self {
            Self::Broker(broker) if broker.as_knative => Extensions::AnyValueOrNull,
            _ => Extensions::Typed,
        }
    }

    /// `None` if anyone may send.
    pub fn admission(&self) -> Option<&Arc<Admission>> {
        match self {
            Self::Broker(broker) => broker.admission.as_ref(),
            Self::Sink(sink) => sink.admission.as_ref(),
        }
    }

    pub(crate) fn uid(&self) -> &Uid {
        match self {
            Self::Broker(broker) => &broker.uid,
            Self::Sink(sink) => &sink.uid,
        }
    }
}
