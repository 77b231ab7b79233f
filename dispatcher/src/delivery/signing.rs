//! The Standard Webhooks headers of a request.

use std::time::{SystemTime, UNIX_EPOCH};

use switchyard_auth::signature::{Signer, message_id};
use switchyard_event::FieldKind;
use switchyard_event::http::Headers;

use crate::engine::{Attempt, Leg};

/// The id comes from the events' own identity and not their offsets, so that it is also the same
/// for an event that its sender posted twice.
pub(super) fn sign(
    signer: &Signer,
    trigger_uid: &str,
    attempt: &Attempt,
    headers: &mut impl Headers,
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
    headers.set("webhook-id", id.as_bytes());
    headers.set("webhook-timestamp", timestamp.to_string().as_bytes());
    headers.set("webhook-signature", signature.as_bytes());
}
