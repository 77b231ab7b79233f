//! The Standard Webhooks headers of a request.

use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue};
use switchyard_auth::signature::{Signer, message_id};
use switchyard_event::FieldKind;

use crate::engine::{Attempt, Leg};

/// The id comes from the events' own identity and not their offsets, so that it is also the same
/// for an event that its sender posted twice.
pub(super) fn sign(
    signer: &Signer,
    trigger_uid: &str,
    attempt: &Attempt,
    headers: &mut HeaderMap,
    body: &[u8],
) {
    let leg = if attempt.leg == Leg::Subscriber { "subscriber" } else { "dead-letter" };
    let identities = attempt.parcels.iter().flat_map(|parcel| {
        let event = &parcel.candidate.event;
        ["source", "id"].map(|name| event.field(FieldKind::Attribute, name).unwrap_or_default())
    });
    let id = message_id([trigger_uid.as_bytes(), leg.as_bytes()].into_iter().chain(identities));
    let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let signature = signer.sign(&id, timestamp, body);
    headers.insert("webhook-timestamp", timestamp.into());
    for (name, value) in [("webhook-id", id), ("webhook-signature", signature)] {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.insert(name, value);
        }
    }
}
