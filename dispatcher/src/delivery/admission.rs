//! Policies hold for what reaches a Broker or a KafkaSink with no request, as they do at the ingress.

use std::borrow::Cow;

use switchyard_event::Event;
use switchyard_filter::{Forbidden, Permit};
use switchyard_routing::SinkRoute;
use tokio::task::yield_now;

use super::Courier;

impl Courier {
    /// A reply is the Trigger's own event, whatever `sourceid` the subscriber gave it.
    pub(super) async fn admit_replies(&self, replies: &mut [Event]) -> Result<(), Forbidden> {
        let table = self.services.routes.current();
        let broker = table.brokers().get(&self.broker.uid).unwrap_or(&self.broker);
        let Some(admission) = &broker.admission else { return Ok(()) };
        table.attribute_to(&self.subject, &broker.uid, replies);
        Permit::of(admission, &self.subject)?.check(&*replies, yield_now).await
    }

    pub(super) async fn admit_to_sink(
        &self,
        sink: &SinkRoute,
        events: &[Cow<'_, Event>],
    ) -> Result<(), Forbidden> {
        let Some(admission) = &sink.admission else { return Ok(()) };
        let events = Vec::from_iter(events.iter().map(Cow::as_ref));
        Permit::of(admission, &self.subject)?.check(events, yield_now).await
    }
}
