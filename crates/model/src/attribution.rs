//! The `sourceid` of an event whose sender has proved who it is.

use switchyard_event::Event;

use crate::{RoutingTable, SOURCE_ID, SOURCE_ID_NOTE};

impl RoutingTable {
    /// Replaces each event's own `sourceid`: with the UID of an object that sends as `subject`, if
    /// a selector on `recipient` names one, and else with the subject. No event is left without,
    /// or a selector would go by its `source`, which anyone can write.
    pub fn attribute_to(&self, subject: &str, recipient: &str, events: &mut [Event]) {
        let ids = self.source_ids_of(recipient);
        for event in events {
            let source = event.attribute("source").unwrap_or_default();
            let mut attributed = event.edit(|_, name| name != SOURCE_ID && name != SOURCE_ID_NOTE);
            match ids.and_then(|ids| ids.id_of_sender(subject, source)) {
                Some(uid) => attributed.attribute(SOURCE_ID, uid).note(SOURCE_ID_NOTE, "true"),
                None => attributed.attribute(SOURCE_ID, subject),
            };
            *event = attributed.build();
        }
    }
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;
    use crate::{Change, Rule, RuleVersion, SelectedObject, TriggerRoute};

    #[test]
    fn the_source_chooses_only_among_the_senders_own_objects() {
        let mut table = RoutingTable::default();
        for (uid, subject) in [("a", "ann"), ("b", "ann"), ("c", "bob")] {
            let (names, subjects) = (vec![format!("/{uid}")].into(), vec![subject.into()].into());
            let source = Some(SelectedObject {
                uid: uid.into(),
                names,
                subjects,
                ..SelectedObject::default()
            });
            let rule = Rule { source, ..Rule::default() };
            let rules = vec![RuleVersion { rule, ..RuleVersion::default() }];
            let trigger = TriggerRoute { uid: uid.into(), rules, ..TriggerRoute::default() };
            table.apply(Change::PutTrigger(trigger.into()));
        }
        let given = |table: &RoutingTable, subject, source| {
            let mut event = EventBuilder::default();
            let mut events = [event.attribute(SOURCE_ID, "c").attribute("source", source).build()];
            table.attribute_to(subject, "", &mut events);
            events[0].attribute(SOURCE_ID).unwrap().to_owned()
        };
        assert_eq!(given(&table, "ann", "/b"), "b");
        assert_eq!(given(&table, "ann", "/c"), "a");
        assert_eq!(given(&table, "eve", "/c"), "eve");
        table.apply(Change::DeleteTrigger("c".into()));
        assert_eq!(given(&table, "bob", "/c"), "bob");
    }
}
