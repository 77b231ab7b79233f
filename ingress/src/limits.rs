//! Every size and time that the ingress bounds.

use std::time::Duration;

use switchyard_event::http::Mode;
use switchyard_model::MAX_FIELD_BYTES;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Defaults. Beyond either, the quietest connections are closed.
pub(crate) const MAX_CONNECTIONS: usize = 10_000;
pub(crate) const CONNECTION_MEMORY: usize = 128 * MIB;

/// Room for the most attributes and passed headers an event may have, and for ordinary headers.
pub(crate) const MAX_HEADERS: usize = 256;
pub(crate) const MAX_HEAD_BYTES: usize = 2 * MAX_FIELD_BYTES;

/// For a request's head, counted from the previous answer, so it also ends idle connections.
/// It is above the 90 s after which common clients drop theirs, or the two would race.
pub(crate) const HEAD_TIMEOUT: Duration = Duration::from_secs(100);
/// For the start of a body, and again for the rest of a large one.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) const HTTP2_MAX_STREAMS: u32 = 256;
pub(crate) const HTTP2_STREAM_WINDOW: u32 = 64 * KIB as u32;
pub(crate) const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(60);

/// Bodies up to this size have a budget of their own, so that large ones cannot hold them up.
pub(crate) const SMALL_BODY: usize = 64 * KIB;
pub(crate) const SMALL_BODIES_BUDGET: usize = 32 * MIB;
/// For large bodies as they arrive, and as much again for what gzip bodies inflate to.
pub(crate) const LARGE_BODIES_BUDGET: usize = 32 * MIB;

/// How long a large body waits for its share of the budget.
pub(crate) const BUDGET_WAIT: Duration = Duration::from_secs(10);

/// What a large body must send in each period to keep its share while others wait for one:
/// a quarter of the share, so that it ends within `BUDGET_WAIT`, and `PACE_BYTES` at least.
pub(crate) const PACE_PARTS: usize = 4;
pub(crate) const PACE_BYTES: usize = 128 * KIB;
pub(crate) const PACE_PERIOD: Duration = Duration::from_secs(2);

/// How much of a refused body is read beyond the body limit, and for how long.
pub(crate) const DISCARD_BYTES: usize = 4 * MIB;
pub(crate) const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// How long requests in progress get to finish at shutdown.
pub(crate) const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

/// A JSON string can spend six bytes on one, as Go's encoder does on `<`. Base64 needs less.
const JSON_EXPANSION: usize = 6;

/// The longest body that can still hold an acceptable event.
pub(crate) fn body_limit(mode: Mode, max_event_size: usize) -> usize {
    match mode {
        Mode::Binary => max_event_size,
        Mode::Structured | Mode::Batch => {
            max_event_size.saturating_add(MAX_FIELD_BYTES).saturating_mul(JSON_EXPANSION)
        }
    }
}

#[cfg(test)]
mod tests {
    use switchyard_event::{EventBuilder, json};

    use super::*;

    #[test]
    fn the_largest_data_fits_however_it_is_encoded() {
        let size = 512 * KIB;
        assert_eq!(body_limit(Mode::Binary, size), size);
        for content_type in ["text/plain", "application/octet-stream"] {
            let event = EventBuilder::default()
                .attribute("datacontenttype", content_type)
                .attribute("subject", &"\"".repeat(MAX_FIELD_BYTES - 100))
                .data(Some(vec![1; size].into()))
                .build();
            assert!(json::encode(&event).len() <= body_limit(Mode::Structured, size));
        }
    }

    #[test]
    fn a_huge_setting_does_not_overflow() {
        assert_eq!(body_limit(Mode::Batch, usize::MAX), usize::MAX);
    }
}
