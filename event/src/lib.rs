//! The CloudEvent and its codecs. Data and attribute values keep the bytes they arrived with.

mod event;

pub use event::{Event, EventBuilder, FieldKind};
