//! Refusing partitions that a Broker could not gain.

use serde_json::Value;
use switchyard_resources::{Broker, BrokerSettings, FieldError, GROUP, Kind, Trigger, from_value};

use super::Store;
use super::entry::Entry;
use crate::error::ApiError;
use crate::key::{Key, prefix};
use crate::kinds::broker::{PRESENT_PARTITIONS, is_ordered, refusal};

/// Refuses an edit to a Broker's annotation that would add partitions under an ordered Trigger.
pub(super) fn check_growth(
    store: &Store,
    key: &Key,
    before: &Value,
    after: &Value,
) -> Result<(), ApiError> {
    let Some((present, wanted)) = growth(before, after) else { return Ok(()) };
    let prefix = prefix(GROUP, Kind::Trigger.plural(), None);
    let stored: Vec<Entry> = store.read().list(&prefix).map(|(_, it)| it.clone()).collect();
    let mut triggers = stored.iter().filter_map(Entry::parse::<Trigger>);
    let is_in_the_way =
        |it: &Trigger| it.broker() == (key.namespace(), key.name()) && is_ordered(it);
    let Some(ordered) = triggers.find(is_in_the_way) else { return Ok(()) };
    let message = refusal(present, wanted, &ordered.metadata.name);
    let path = "metadata.annotations[switchyard.dev/partitions]";
    Err(ApiError::invalid(key, vec![FieldError::new(path, message)]))
}

/// The partitions that the log has, and the greater number that the edit asks for.
fn growth(before: &Value, after: &Value) -> Option<(u32, u32)> {
    let (before, after): (Broker, Broker) = (from_value(before).ok()?, from_value(after).ok()?);
    let asked = |broker| BrokerSettings::of(broker).ok()?.partitions;
    let present = before.status.annotations.get(PRESENT_PARTITIONS)?.parse().ok()?;
    let wanted = asked(&after)?;
    (wanted > present && asked(&before) != Some(wanted)).then_some((present, wanted))
}
