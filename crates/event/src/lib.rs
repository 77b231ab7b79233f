//! The CloudEvent and its codecs. Data and attribute values keep the bytes they arrived with.

mod attributes;
mod error;
mod event;
pub mod http;
pub mod java_time;
pub mod json;
pub mod kafka;
pub mod kafka_wrapping;
pub mod limits;
mod media_type;
mod strict;
mod timestamp;
mod uri;

pub use attributes::is_attribute_name;
pub use error::InvalidEvent;
pub use event::{Event, EventBuilder, FieldKind};
pub use strict::{check_attribute, check_strictly};
