//! Telling our own notes from those of other clients of a Broker's topic. A record that has notes
//! also has a proof of them, and the notes of a record without a valid one are ignored.

use serde::{Deserialize, Serialize};
use switchyard_auth::proof::ProofKey;
use switchyard_event::{Event, FieldKind};

use crate::{ADDRESSEE_NOTE, Batch, Offset, Seconds};

const PROOF_NOTE: &str = "proof";

/// Each Broker on Kafka has its own, so a proof means nothing on another topic. It is stored in
/// revisions, as JSON: add fields with defaults, and never rename one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoteKey {
    pub key: ProofKey,
    pub required: Required,
}

/// Which records need a proof. Those that an earlier release wrote have none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Required {
    /// None, until every writer has the key. It was made at this time.
    NotYet(Seconds),
    /// Those from these offsets on, by partition. A missing partition starts at its beginning.
    From(Vec<Offset>),
}

impl NoteKey {
    /// Adds the proof to an event that has notes.
    pub fn prove(&self, event: Event) -> Event {
        if !has_notes(&event) {
            return event;
        }
        let mut proved = event.edit(|kind, name| (kind, name) != (FieldKind::Note, PROOF_NOTE));
        proved.note(PROOF_NOTE, &self.key.prove(&message(&event))).build()
    }

    /// Removes the notes that we did not write, which leaves ordinary events.
    pub fn screen(&self, partition: u32, batch: &mut Batch) {
        let Required::From(offsets) = &self.required else { return };
        let from = offsets.get(partition as usize).copied().unwrap_or(0);
        let records = batch.records.iter_mut().filter(|record| record.offset >= from);
        for event in records.filter_map(|record| record.event.as_mut().ok()) {
            if has_notes(event) && !self.is_proved(event) {
                *event = event.edit(|kind, _| kind != FieldKind::Note).build();
            }
        }
    }

    fn is_proved(&self, event: &Event) -> bool {
        let proof = event.field(FieldKind::Note, PROOF_NOTE);
        proof.is_some_and(|proof| self.key.verifies(&message(event), proof))
    }
}

fn has_notes(event: &Event) -> bool {
    event.fields(FieldKind::Note).next().is_some()
}

/// What a proof covers, so that it fits no other event. Kafka's binding may reorder fields and
/// drop empty ones. Data can be large, so it counts only where a note takes it past filters.
fn message(event: &Event) -> Vec<u8> {
    let of = |kind| event.fields(kind).map(move |(name, value)| (kind as u8, name, value));
    let notes = of(FieldKind::Note).filter(|&(_, name, _)| name != PROOF_NOTE);
    let mut fields = Vec::from_iter(of(FieldKind::Attribute).chain(notes));
    fields.retain(|(.., value)| !value.is_empty());
    fields.sort_unstable();
    let data = event.note(ADDRESSEE_NOTE).and(event.data()).map_or(&[][..], |data| data);
    let mut message = Vec::with_capacity(event.packed_fields().len() + data.len() + 8);
    message.extend((fields.len() as u32).to_le_bytes());
    for (kind, name, value) in fields {
        message.extend([kind, name.len() as u8]);
        message.extend((value.len() as u32).to_le_bytes());
        message.extend(name.as_bytes());
        message.extend(value);
    }
    message.extend(data);
    message
}

#[cfg(test)]
mod tests {
    use switchyard_event::{EventBuilder, kafka};

    use super::*;
    use crate::Record;

    fn key(required: Required) -> NoteKey {
        NoteKey { key: ProofKey::generate().unwrap(), required }
    }

    fn copy() -> Event {
        let mut event = EventBuilder::default();
        event.attribute("datacontenttype", "text/plain").note(ADDRESSEE_NOTE, "shop/refunds");
        for (name, value) in [("specversion", "1.0"), ("id", "1"), ("source", "/"), ("type", "t")] {
            event.attribute(name, value);
        }
        event.data(Some("data".into())).build()
    }

    /// Whether the event keeps its notes when it is read from Kafka at this place.
    fn keeps_notes(key: &NoteKey, event: &Event, (partition, offset): (u32, Offset)) -> bool {
        let mut headers = Vec::new();
        kafka::encode_headers(event, |name, value| headers.push((name.to_owned(), value.to_vec())));
        let headers = headers.iter().map(|(name, value)| (&**name, Some(&**value)));
        let event = Ok(kafka::decode(headers, event.data().map(|it| &it[..])).unwrap());
        let records = vec![Record { offset, timestamp: 0, key: None, event }];
        let mut batch = Batch { records, ..Batch::default() };
        key.screen(partition, &mut batch);
        has_notes(batch.records[0].event.as_ref().unwrap())
    }

    #[test]
    fn a_proof_fits_only_its_own_event_and_broker() {
        let ours = key(Required::From(Vec::new()));
        let proved = ours.prove(key(Required::NotYet(0)).prove(copy()));
        assert!(keeps_notes(&ours, &proved, (0, 0)));
        for forged in [
            copy(),
            key(Required::NotYet(0)).prove(copy()),
            proved.without([]).data(Some("other".into())).build(),
            proved.without(["id"]).attribute("id", "2").build(),
            proved.without([ADDRESSEE_NOTE]).note(ADDRESSEE_NOTE, "shop/audit").build(),
            proved.without([]).note("budget", "0").build(),
        ] {
            assert!(!keeps_notes(&ours, &forged, (0, 0)), "{forged:?}");
        }
    }

    #[test]
    fn records_from_before_the_key_need_no_proof() {
        assert!(keeps_notes(&key(Required::NotYet(0)), &copy(), (0, 9)));
        let ours = key(Required::From(vec![5]));
        let kept = [(0, 4), (0, 5), (1, 0)].map(|place| keeps_notes(&ours, &copy(), place));
        assert_eq!(kept, [true, false, false]);
    }

    #[test]
    fn an_event_with_no_notes_gets_no_proof() {
        let plain = copy().without([ADDRESSEE_NOTE]).build();
        assert_eq!(key(Required::NotYet(0)).prove(plain.clone()), plain);
    }
}
