//! The `cel` dialect.

pub(crate) struct Payload;

impl Payload {
    pub(crate) fn parse(_event: &switchyard_event::Event) -> Self {
        Self
    }
}
