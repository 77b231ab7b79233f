//! A stored event as filters and subscribers see it.

use switchyard_event::Event;
use switchyard_model::HOPS_LEFT;

const PARTITION: &str = "knativekafkapartition";
const OFFSET: &str = "knativekafkaoffset";
/// The names that may have a value though the event does not carry them.
pub(crate) const ALIASES: [&str; 3] = ["dataschema", "schemaurl", "datamediatype"];

/// The note that holds an event's hop count while it is hidden from filters and subscribers.
pub const HOPS_NOTE: &str = "hops";

pub struct Candidate {
    pub partition: u32,
    pub offset: u64,
    pub event: Event,
}

impl Candidate {
    pub fn new(stored: &Event, partition: u32, offset: u64) -> Self {
        let mut event = stored.without([HOPS_LEFT, HOPS_NOTE, PARTITION, OFFSET]);
        event.number(PARTITION, partition).number(OFFSET, offset);
        if let Some(hops) = stored.attribute(HOPS_LEFT) {
            event.note(HOPS_NOTE, hops);
        }
        Self { partition, offset, event: event.build() }
    }

    /// An attribute's value. Names that differ between CloudEvents versions stand for each other.
    pub(crate) fn attribute(&self, name: &str) -> Option<&str> {
        self.event.attribute(name).or_else(|| match name {
            "dataschema" => self.event.attribute("schemaurl"),
            "schemaurl" => self.event.attribute("dataschema"),
            "datamediatype" => {
                self.event.attribute("datacontenttype")?.split(';').next().map(str::trim)
            }
            _ => None,
        })
    }
}
