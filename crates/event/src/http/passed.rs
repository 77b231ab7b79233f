//! Transport headers that follow an event to its subscribers.

use crate::limits::{MAX_PASSED_HEADER_BYTES, MAX_PASSED_HEADERS};
use crate::{EventBuilder, FieldKind, InvalidEvent};

/// Carries a reply chain's remaining budget between Brokers. It is kept as the Note `budget`,
/// the only Note that a request can set.
pub const BUDGET_HEADER: &str = "switchyard-budget";
pub const BUDGET_NOTE: &str = "budget";

/// `name` is in lower case.
pub(crate) fn is_passed(name: &str) -> bool {
    matches!(name, "traceparent" | "tracestate" | "baggage" | "x-request-id")
        || name.starts_with("knative-")
        || name.starts_with("x-b3-")
}

/// Copies the headers that are passed on, and holds them to their limits.
#[derive(Default)]
pub(super) struct PassedHeaders {
    count: usize,
    bytes: usize,
}

impl PassedHeaders {
    /// Ignores a header that is not one of them.
    pub(super) fn offer(
        &mut self,
        builder: &mut EventBuilder,
        name: &str,
        value: &[u8],
    ) -> Result<(), InvalidEvent> {
        let (kind, field) = match name {
            BUDGET_HEADER => (FieldKind::Note, BUDGET_NOTE),
            _ if is_passed(name) => (FieldKind::Header, name),
            _ => return Ok(()),
        };
        self.count += 1;
        self.bytes += name.len() + value.len();
        if self.count > MAX_PASSED_HEADERS
            || self.bytes > MAX_PASSED_HEADER_BYTES
            || name.len() > EventBuilder::MAX_NAME
        {
            return Err(InvalidEvent::new(format!(
                "header {} exceeds the limits on headers that are passed on: \
                 {MAX_PASSED_HEADERS} headers, {MAX_PASSED_HEADER_BYTES} bytes, {} bytes a name",
                crate::error::quoted(name),
                EventBuilder::MAX_NAME,
            )));
        }
        builder.push(kind, field, value);
        Ok(())
    }
}
