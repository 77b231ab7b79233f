//! The header that tells a subscriber when its event was stored and read.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use switchyard_event::http::Headers;

use crate::budget::Parcel;

/// A batch has the times of its oldest event. The log keeps whole milliseconds only.
pub(super) fn stamp(parcels: &[Arc<Parcel>], headers: &mut impl Headers) {
    let Some(oldest) = parcels.iter().min_by_key(|parcel| parcel.stored_at) else { return };
    let stored = oldest.stored_at.saturating_mul(1000);
    let read = oldest.read_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    headers.set("switchyard-timing", format!("stored={stored}, read={read}").as_bytes());
}
