//! The header that tells a subscriber when its event was stored and read.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use http::{HeaderMap, HeaderValue};

use crate::budget::Parcel;

/// A batch has the times of its oldest event. The log keeps whole milliseconds only.
pub(super) fn stamp(parcels: &[Arc<Parcel>], headers: &mut HeaderMap) {
    let Some(oldest) = parcels.iter().min_by_key(|parcel| parcel.stored_at) else { return };
    let stored = oldest.stored_at.saturating_mul(1000);
    let read = oldest.read_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    if let Ok(value) = HeaderValue::try_from(format!("stored={stored}, read={read}")) {
        headers.insert("switchyard-timing", value);
    }
}
