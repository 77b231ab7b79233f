//! An attempt at a KafkaSink, which is written to with no HTTP between.

use switchyard_intake::{Origin, Recipient};
use switchyard_model::Delivery;
use tokio::time::timeout;

use super::http::Target;
use super::refusal::unroutable;
use super::{Courier, LONGEST_TIMEOUT, unanswered};
use crate::engine::{Attempt, Outcome};

impl Courier {
    pub(super) async fn write_to_sink(
        &self,
        sink: &str,
        target: &Target,
        attempt: &Attempt,
        delivery: &Delivery,
    ) -> Outcome {
        // Events outwait an outage in the log, unless the owner has named a dead-letter sink. When
        // that is the one that fails, the store takes them.
        let may_give_up = delivery.dead_letter_sink.is_some();
        let patience = if may_give_up { delivery.timeout } else { LONGEST_TIMEOUT };
        let outage = |cause: String| match may_give_up {
            true => unanswered(target, cause),
            false => Outcome::Unstored(format!("{}: {cause}", target.name)),
        };
        let route = self.services.routes.current().sinks().get(sink).cloned();
        let Some(sink) = route.map(Recipient::Sink) else {
            return outage("the KafkaSink is gone or not ready".into());
        };
        let events = attempt.parcels.iter().map(|parcel| match &attempt.failure {
            Some(failure) => failure.describe_on(&parcel.candidate.event),
            None => parcel.candidate.event.clone(),
        });
        let origin =
            Origin::Delivery { subject: &self.subject, keyed_by: &self.broker.partition_by };
        let writing = self.services.intake.admit(&sink, origin, events.collect());
        let refusal = match timeout(patience.min(LONGEST_TIMEOUT), writing).await {
            Ok(Ok(())) => return Outcome::Settled,
            Ok(Err(refusal)) => refusal,
            Err(_) => return outage(format!("no answer within {patience:?}")),
        };
        let cause = self.cause_of(&refusal, sink.namespace());
        match refusal.is_permanent() {
            true => unroutable(target, refusal.status(), cause),
            false => outage(cause),
        }
    }
}
