//! `spec.filter.attributes`.

use std::collections::BTreeMap;

use crate::Candidate;

/// Every attribute must be present and equal, where an empty value stands for any.
pub(crate) fn matches(attributes: &BTreeMap<String, String>, candidate: &Candidate) -> bool {
    attributes.iter().all(|(name, wanted)| {
        candidate.attribute(name).is_some_and(|value| wanted.is_empty() || value == wanted)
    })
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;

    fn passes(filter: &[(&str, &str)]) -> bool {
        let event = EventBuilder::default()
            .attribute("type", "order")
            .attribute("note", "")
            .attribute("schemaurl", "urn:a")
            .attribute("datacontenttype", "text/plain; charset=utf-8")
            .attribute("knativebrokerttl", "9")
            .build();
        let filter = filter.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        matches(&filter, &Candidate::new(&event, 2, 7))
    }

    #[test]
    fn every_attribute_must_be_equal() {
        assert!(passes(&[]));
        assert!(passes(&[("type", "order")]));
        assert!(!passes(&[("type", "Order")]));
        assert!(!passes(&[("type", "order"), ("subject", "x")]));
    }

    #[test]
    fn an_empty_value_asks_only_for_presence() {
        assert!(passes(&[("type", ""), ("note", "")]));
        assert!(!passes(&[("subject", "")]));
    }

    #[test]
    fn aliases_and_the_position_are_seen_and_the_hop_count_is_not() {
        assert!(passes(&[("dataschema", "urn:a"), ("datamediatype", "text/plain")]));
        assert!(passes(&[("knativekafkapartition", "2"), ("knativekafkaoffset", "7")]));
        assert!(!passes(&[("knativebrokerttl", "")]));
    }
}
