//! An attempt at a KafkaSink, which is written to with no HTTP between.

use std::borrow::Cow;

use http::StatusCode;
use switchyard_filter::HOPS_NOTE;
use switchyard_routing::{Delivery, Outbound};
use switchyard_storage::StorageError;
use tokio::time::timeout;

use super::http::Target;
use super::reply::unroutable;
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
        let events = Vec::from_iter(attempt.parcels.iter().map(|parcel| {
            let event = &parcel.candidate.event;
            match &attempt.failure {
                Some(failure) => Cow::Owned(failure.describe_on(event)),
                None => Cow::Borrowed(event),
            }
        }));
        let keyed_by = Some(self.broker.partition_by.as_str());
        let outbound = Vec::from_iter(events.iter().map(|event| Outbound {
            event,
            keyed_by,
            hops_left: event.note(HOPS_NOTE),
        }));
        // Events outwait an outage in the log, unless the owner has named a dead-letter sink. When
        // that is the one that fails, the store takes them.
        let may_give_up = delivery.dead_letter_sink.is_some();
        let patience = if may_give_up { delivery.timeout } else { LONGEST_TIMEOUT };
        let route = self.services.routes.current().sinks().get(sink).cloned();
        if let Some(route) = &route
            && let Err(why) = self.admit_to_sink(route, &events).await
        {
            return unroutable(target, StatusCode::FORBIDDEN, why.to_string());
        }
        let writing = async {
            // One that appears from here on has policies that were not consulted.
            let gone = || StorageError::Unavailable("the KafkaSink is gone or not ready".into());
            route.ok_or_else(gone)?;
            self.services.sinks.write(sink, &outbound).await
        };
        let cause = match timeout(patience.min(LONGEST_TIMEOUT), writing).await {
            Ok(Ok(())) => return Outcome::Settled,
            Ok(Err(error @ StorageError::TooLarge(_))) => {
                return unroutable(target, StatusCode::PAYLOAD_TOO_LARGE, error.to_string());
            }
            Ok(Err(StorageError::Invalid(cause))) => {
                return unroutable(target, StatusCode::BAD_REQUEST, cause);
            }
            Ok(Err(StorageError::Unavailable(cause))) => cause,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {patience:?}"),
        };
        if may_give_up {
            unanswered(target, cause)
        } else {
            Outcome::Unstored(format!("{}: {cause}", target.name))
        }
    }
}
