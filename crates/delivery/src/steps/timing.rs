//! The header that tells a subscriber when its event was stored and read.

use std::time::UNIX_EPOCH;

use switchyard_event::http::Headers;

use super::Message;
use crate::attempt::Leg;

/// A batch has the times of its oldest event. The log keeps whole milliseconds only.
pub(super) fn add(Message { attempt, delivery, .. }: &Message<'_>, headers: &mut impl Headers) {
    if delivery.timing
        && attempt.leg == Leg::Subscriber
        && let Some(oldest) = attempt.events.iter().min_by_key(|held| held.stored_at)
    {
        let stored = oldest.stored_at.saturating_mul(1000);
        let read = oldest.read_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        headers.set("switchyard-timing", format!("stored={stored}, read={read}").as_bytes());
    }
}
