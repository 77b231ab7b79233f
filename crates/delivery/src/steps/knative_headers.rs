//! The headers that Knative's dispatchers send.

use switchyard_event::http::Headers;

use super::Message;
use crate::attempt::Leg;

pub(super) fn add(message: &Message<'_>, headers: &mut impl Headers) {
    // A source takes no replies.
    if message.attempt.leg == Leg::Subscriber && message.sender.trigger().is_some() {
        headers.set("prefer", b"reply");
    }
    headers.set("kn-namespace", message.sender.namespace.as_bytes());
}
