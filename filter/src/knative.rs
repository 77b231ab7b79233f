//! Attributes as the filters of Knative's Kafka broker see them, where that is not as received.

use std::borrow::Cow;

use switchyard_event::http::header_of;
use switchyard_event::java_time;

use crate::FilterInput;

pub(crate) const TIME: &str = "time";

/// Whether a literal test can tell the two apart.
pub(crate) fn sees_otherwise(name: &str, wanted: &str) -> bool {
    name == TIME || wanted.contains('%')
}

/// `time` is in UTC, and no header is percent-decoded.
pub(crate) fn attribute<'a>(input: &'a FilterInput, name: &str) -> Option<Cow<'a, str>> {
    if name != TIME {
        return header_of(&input.candidate.event, name).or(input.attribute(name).map(Cow::from));
    }
    java_time::instant(input.attribute(TIME)?).map(Cow::Owned)
}
