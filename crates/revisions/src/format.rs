//! Revisions in their stored form.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use switchyard_model::{Change, READER_VERSION, ReaderVersion, TriggerRoute};
use switchyard_storage::{Result, StorageError};

pub(crate) const JOURNAL: &str = "revisions";
const FORMAT_VERSION: u8 = 1;
const BROKER_KEY: &str = "broker/";
const TRIGGER_KEY: &str = "trigger/";
const SINK_KEY: &str = "sink/";
const SOURCE_KEY: &str = "source/";
const TRUST_KEY: &str = "trust/";
const TOKENS_KEY: &str = "tokens/";
const ISSUER_KEY: &str = "issuer/";
const OBSERVABILITY_KEY: &str = "observability/";
const MINIMUM_READER_KEY: &str = "minimum-reader-version/";

pub(crate) fn encode_change(change: &Change) -> Result<(String, Option<Bytes>)> {
    Ok(match change {
        Change::PutBroker(route) => (format!("{BROKER_KEY}{}", route.uid), Some(encode(route)?)),
        Change::PutTrigger(route) => (format!("{TRIGGER_KEY}{}", route.uid), Some(encode(route)?)),
        Change::DeleteBroker(uid) => (format!("{BROKER_KEY}{uid}"), None),
        Change::DeleteTrigger(uid) => (format!("{TRIGGER_KEY}{uid}"), None),
        Change::PutSink(route) => (format!("{SINK_KEY}{}", route.uid), Some(encode(route)?)),
        Change::PutSource(route) => (format!("{SOURCE_KEY}{}", route.uid), Some(encode(route)?)),
        Change::DeleteSink(uid) => (format!("{SINK_KEY}{uid}"), None),
        Change::DeleteSource(uid) => (format!("{SOURCE_KEY}{uid}"), None),
        Change::SetTrust(pem) => (TRUST_KEY.into(), pem.as_ref().map(encode).transpose()?),
        Change::PutTokens(it) => (format!("{TOKENS_KEY}{}", it.sender), Some(encode(it)?)),
        Change::DeleteTokens(uid) => (format!("{TOKENS_KEY}{uid}"), None),
        Change::SetIssuer(it) => (ISSUER_KEY.into(), it.as_ref().map(encode).transpose()?),
        Change::SetObservability(it) => {
            (OBSERVABILITY_KEY.into(), it.as_ref().map(encode).transpose()?)
        }
        Change::SetMinimumReader(version) => (MINIMUM_READER_KEY.into(), Some(encode(version)?)),
    })
}

/// Looks at the minimum reader version first, since it explains any other entry that is unknown.
pub(crate) fn decode_changes(entries: &[(String, Option<Bytes>)]) -> Result<Vec<Change>> {
    if let Some((key, Some(value))) = entries.iter().find(|(key, _)| key == MINIMUM_READER_KEY) {
        let needed: ReaderVersion = decode(key, value)?;
        if needed > READER_VERSION {
            return Err(StorageError::Damaged(format!(
                "the revisions need reader version {needed}, and this release has \
                 {READER_VERSION}: upgrade this process"
            )));
        }
    }
    entries.iter().map(|(key, value)| decode_change(key, value.as_ref())).collect()
}

fn decode_change(key: &str, value: Option<&Bytes>) -> Result<Change> {
    let (kind, uid) = key.split_at(key.find('/').map_or(0, |slash| slash + 1));
    match (kind, value) {
        (BROKER_KEY, Some(value)) => Ok(Change::PutBroker(Arc::new(decode(key, value)?))),
        (BROKER_KEY, None) => Ok(Change::DeleteBroker(uid.into())),
        (TRIGGER_KEY, Some(value)) => Ok(Change::PutTrigger(compact(decode(key, value)?))),
        (TRIGGER_KEY, None) => Ok(Change::DeleteTrigger(uid.into())),
        (SINK_KEY, Some(value)) => Ok(Change::PutSink(Arc::new(decode(key, value)?))),
        (SINK_KEY, None) => Ok(Change::DeleteSink(uid.into())),
        (SOURCE_KEY, Some(value)) => Ok(Change::PutSource(Arc::new(decode(key, value)?))),
        (SOURCE_KEY, None) => Ok(Change::DeleteSource(uid.into())),
        (TRUST_KEY, pem) => Ok(Change::SetTrust(pem.map(|pem| decode(key, pem)).transpose()?)),
        (TOKENS_KEY, Some(value)) => Ok(Change::PutTokens(Arc::new(decode(key, value)?))),
        (TOKENS_KEY, None) => Ok(Change::DeleteTokens(uid.into())),
        (ISSUER_KEY, _) => Ok(Change::SetIssuer(value.map(|it| decode(key, it)).transpose()?)),
        (OBSERVABILITY_KEY, _) => {
            Ok(Change::SetObservability(value.map(|it| decode(key, it)).transpose()?))
        }
        (MINIMUM_READER_KEY, Some(value)) => Ok(Change::SetMinimumReader(decode(key, value)?)),
        _ => Err(damaged(key, "it is of an unknown kind")),
    }
}

/// Parsing leaves room for four items in a list, and most of these have one.
fn compact(mut route: TriggerRoute) -> Arc<TriggerRoute> {
    route.rules.shrink_to_fit();
    for version in &mut route.rules {
        version.from.shrink_to_fit();
        version.rule.filters.shrink_to_fit();
    }
    Arc::new(route)
}

pub(crate) fn encode(route: &impl Serialize) -> Result<Bytes> {
    let mut stored = vec![FORMAT_VERSION];
    serde_json::to_writer(&mut stored, route)
        .map_err(|error| StorageError::Invalid(error.to_string()))?;
    Ok(Bytes::copy_from_slice(&stored))
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, stored: &[u8]) -> Result<T> {
    match stored.split_first() {
        // The parser's own message may quote a value, and routes hold credentials.
        Some((&FORMAT_VERSION, json)) => serde_json::from_slice(json).map_err(|error| {
            damaged(key, format_args!("it is malformed at byte {}", error.column()))
        }),
        _ => Err(damaged(key, "it was written by a newer Switchyard")),
    }
}

fn damaged(key: &str, cause: impl std::fmt::Display) -> StorageError {
    StorageError::Damaged(format!("cannot read {key} in the revisions: {cause}"))
}

#[cfg(test)]
mod tests {
    use switchyard_model::BrokerRoute;

    use super::*;

    #[test]
    fn every_change_survives_storage() {
        let broker = BrokerRoute { uid: "b".into(), partitions: 3, ..BrokerRoute::default() };
        let trigger = TriggerRoute { uid: "t".into(), broker: "b".into(), ..Default::default() };
        for change in [
            Change::PutBroker(Arc::new(broker)),
            Change::PutTrigger(Arc::new(trigger)),
            Change::DeleteBroker("b".into()),
            Change::DeleteTrigger("t".into()),
            Change::DeleteSink("k".into()),
            Change::DeleteSource("s".into()),
            Change::SetTrust(Some("pem".into())),
            Change::SetTrust(None),
            Change::PutTokens(Arc::default()),
            Change::DeleteTokens("t".into()),
            Change::SetIssuer(Some(Arc::default())),
            Change::SetIssuer(None),
            Change::SetObservability(Some(Arc::default())),
            Change::SetObservability(None),
            Change::SetMinimumReader(2),
        ] {
            let (key, value) = encode_change(&change).unwrap();
            assert_eq!(decode_change(&key, value.as_ref()), Ok(change));
        }
    }

    #[test]
    fn a_higher_minimum_reader_is_named_before_what_it_explains() {
        let minimum = |version| encode_change(&Change::SetMinimumReader(version)).unwrap();
        assert!(decode_changes(&[minimum(READER_VERSION)]).is_ok());
        let entries = [("channel/c".to_owned(), None), minimum(READER_VERSION + 1)];
        let error = decode_changes(&entries).unwrap_err().to_string();
        assert!(error.contains(&format!("reader version {}", READER_VERSION + 1)), "{error}");
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = decode_change("broker/b", Some(&Bytes::from_static(b"\x02{}"))).unwrap_err();
        assert!(error.to_string().contains("newer Switchyard"), "{error}");
    }
}
