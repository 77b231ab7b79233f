//! Revisions in their stored form. docs/compatibility.md describes it.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use switchyard_model::shared::{self, AnyShared, AnyValue, References, StoredValue};
use switchyard_model::{Change, READER_VERSION, ReaderVersion};
use switchyard_storage::{Result, StorageError, ledger};

pub(crate) const JOURNAL: &str = "revisions";
/// The version of an entry that is JSON and nothing else.
const PLAIN: u8 = 1;
/// The version of a route that begins with a line that lists the keys of its shared values.
const WITH_REFERENCES: u8 = 2;

const TRUST_KEY: &str = "trust/";
const TOKENS_KEY: &str = "tokens/";
const ISSUER_KEY: &str = "issuer/";
const OBSERVABILITY_KEY: &str = "observability/";
pub(crate) const MINIMUM_READER_KEY: &str = "minimum-reader-version/";
const VALUE_KEY: &str = "value/";
/// The values of routes that take events in. An ingress uses them.
const INBOUND: &str = "value/in/";
/// The values of routes that deliver. They are kept apart so that an ingress can forget their
/// secrets: no sink will come to refer to the login that a source has stored.
const OUTBOUND: &str = "value/out/";

/// A change as it is stored.
#[derive(Default)]
pub(crate) struct Entry {
    pub key: String,
    /// `None` removes the key.
    pub stored: Option<Bytes>,
    /// The shared values that it refers to, by their keys.
    pub values: Vec<(String, AnyShared)>,
}

macro_rules! routes {
    ($($kind:literal => $put:ident, $delete:ident, $side:ident;)*) => {
        /// With `shares` false, every value is inline, as the first release reads it.
        pub(crate) fn encode_change(change: &Change, shares: bool) -> Result<Entry> {
            match change {
                $(Change::$put(it) if shares => Entry::route([$kind, &it.uid].concat(), it, $side),
                Change::$put(it) => Entry::plain([$kind, &it.uid].concat(), Some(it)),
                Change::$delete(uid) => Entry::plain([$kind, uid].concat(), None::<()>),)*
                Change::PutTokens(it) => Entry::plain([TOKENS_KEY, &it.sender].concat(), Some(it)),
                Change::DeleteTokens(uid) => Entry::plain([TOKENS_KEY, uid].concat(), None::<()>),
                Change::SetTrust(it) => Entry::plain(TRUST_KEY, it.as_ref()),
                Change::SetIssuer(it) => Entry::plain(ISSUER_KEY, it.as_ref()),
                Change::SetObservability(it) => Entry::plain(OBSERVABILITY_KEY, it.as_ref()),
                Change::SetMinimumReader(it) => Entry::plain(MINIMUM_READER_KEY, Some(it)),
            }
        }

        impl Decoder {
            pub(crate) fn change(&mut self, key: &str, stored: Option<&Bytes>) -> Result<Change> {
                let (kind, uid) = key.split_at(key.find('/').map_or(0, |slash| slash + 1));
                Ok(match (kind, stored) {
                    $(($kind, Some(it)) => Change::$put(self.route(key, it, $side)?),
                    ($kind, None) => Change::$delete(uid.into()),)*
                    (TOKENS_KEY, Some(it)) if !self.is_for_ingress => {
                        Change::PutTokens(decode(key, it)?)
                    }
                    (TOKENS_KEY, _) => Change::DeleteTokens(uid.into()),
                    (TRUST_KEY, _) => Change::SetTrust(setting(key, stored)?),
                    (ISSUER_KEY, _) => Change::SetIssuer(setting(key, stored)?),
                    (OBSERVABILITY_KEY, _) => Change::SetObservability(setting(key, stored)?),
                    (MINIMUM_READER_KEY, Some(it)) => Change::SetMinimumReader(decode(key, it)?),
                    _ => return Err(damaged(key, "it is of an unknown kind")),
                })
            }
        }

        pub(crate) const ROUTE_KEYS: &[&str] = &[$($kind),*];

        /// That of the route which the change stores, if any.
        pub(crate) fn namespace_of(change: &Change) -> Option<&str> {
            match change {
                $(Change::$put(it) => Some(&it.namespace),)*
                _ => None,
            }
        }
    };
}

// One row for each kind of route: the start of its keys, its changes, and where its values go.
routes! {
    "broker/" => PutBroker, DeleteBroker, INBOUND;
    "sink/" => PutSink, DeleteSink, INBOUND;
    "trigger/" => PutTrigger, DeleteTrigger, OUTBOUND;
    "source/" => PutSource, DeleteSource, OUTBOUND;
    "ping/" => PutPing, DeletePing, OUTBOUND;
}

impl Entry {
    fn plain(key: impl Into<String>, value: Option<impl Serialize>) -> Result<Self> {
        let stored = value.as_ref().map(encode).transpose()?;
        Ok(Self { key: key.into(), stored, ..Self::default() })
    }

    fn route(key: String, route: &impl Serialize, side: &str) -> Result<Self> {
        let (json, values) = shared::to_json(route).map_err(invalid)?;
        let key_of = |value: &dyn AnyValue| {
            format!("{side}{}", BASE64_URL_SAFE_NO_PAD.encode(value.digest()))
        };
        let values = Vec::from_iter(values.into_iter().map(|value| (key_of(&*value), value)));
        let keys = Vec::from_iter(values.iter().map(|(key, _)| &**key)).join(" ");
        let stored = [&[WITH_REFERENCES], keys.as_bytes(), b"\n", &json].concat();
        Ok(Self { key, stored: Some(stored.into()), values })
    }
}

pub(crate) fn encode_value(value: &dyn AnyValue) -> Result<Bytes> {
    let mut stored = Vec::with_capacity(1 + value.json_bytes());
    stored.push(PLAIN);
    value.write_json(&mut stored).map_err(invalid)?;
    Ok(stored.into())
}

/// Whether the entry is a route with its values inline.
pub(crate) fn is_inline_route(key: &str, stored: &[u8]) -> bool {
    stored.first() == Some(&PLAIN) && ROUTE_KEYS.iter().any(|kind| key.starts_with(kind))
}

/// The keys of the values that an entry refers to, and its JSON.
pub(crate) fn split<'a>(key: &str, stored: &'a [u8]) -> Result<(Vec<&'a str>, &'a [u8])> {
    let Some((&WITH_REFERENCES, rest)) = stored.split_first() else {
        return Ok((Vec::new(), plain_json(key, stored)?));
    };
    let mut lines = rest.splitn(2, |&byte| byte == b'\n');
    let keys = lines.next().and_then(|keys| str::from_utf8(keys).ok());
    let (keys, json) = keys.zip(lines.next()).ok_or_else(|| damaged(key, "it is malformed"))?;
    Ok((keys.split_terminator(' ').collect(), json))
}

/// Turns commits into changes, and holds the shared values that later ones may refer to.
#[derive(Default)]
pub(crate) struct Decoder {
    /// Leaves out senders' tokens, and the secrets of all routes that deliver.
    is_for_ingress: bool,
    values: HashMap<String, StoredValue>,
}

impl Decoder {
    pub(crate) fn for_ingress() -> Self {
        Self { is_for_ingress: true, ..Self::default() }
    }

    pub(crate) fn changes(&mut self, commit: &ledger::Commit) -> Result<Vec<Change>> {
        check_minimum_reader(&commit.changes)?;
        if commit.reset {
            self.values.clear();
        }
        let (values, others): (Vec<_>, Vec<_>) =
            commit.changes.iter().partition(|(key, _)| key.starts_with(VALUE_KEY));
        for (key, stored) in &values {
            let Some(stored) = stored else { continue };
            let json = stored.slice_ref(plain_json(key, stored)?);
            self.values.insert(key.clone(), StoredValue::Json(json));
        }
        let changes = others.iter().map(|(key, stored)| self.change(key, stored.as_ref()));
        let mut changes = changes.collect::<Result<Vec<_>>>()?;
        for (key, _) in values.iter().filter(|(_, stored)| stored.is_none()) {
            self.values.remove(key);
        }
        changes.iter_mut().for_each(compact);
        Ok(changes)
    }

    fn route<T: DeserializeOwned>(&mut self, key: &str, stored: &[u8], side: &str) -> Result<T> {
        let (keys, json) = split(key, stored)?;
        let mut references = References {
            values: keys.iter().map(|key| self.values.remove(*key)).collect(),
            hides_secrets: self.is_for_ingress && side == OUTBOUND,
        };
        let route = shared::from_json(json, &mut references);
        let values = keys.into_iter().zip(references.values);
        self.values.extend(values.filter_map(|(key, value)| Some((key.into(), value?))));
        route.map_err(|error| malformed(key, &error))
    }
}

/// This comes first, since it explains any other entry that is unknown.
fn check_minimum_reader(entries: &[ledger::Change]) -> Result<()> {
    let minimum = entries.iter().find(|(key, _)| key == MINIMUM_READER_KEY);
    match setting::<ReaderVersion>(MINIMUM_READER_KEY, minimum.and_then(|it| it.1.as_ref()))? {
        Some(needed) if needed > READER_VERSION => Err(StorageError::Damaged(format!(
            "the revisions need reader version {needed}, and this release has {READER_VERSION}: \
             upgrade this process"
        ))),
        _ => Ok(()),
    }
}

/// Parsing leaves room for four items in a list, and most of a Trigger's have one.
fn compact(change: &mut Change) {
    let Change::PutTrigger(route) = change else { return };
    let rules = &mut Arc::make_mut(route).rules;
    rules.shrink_to_fit();
    for version in rules {
        version.from.shrink_to_fit();
        version.rule.filters.shrink_to_fit();
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Bytes> {
    let mut stored = vec![PLAIN];
    serde_json::to_writer(&mut stored, value).map_err(invalid)?;
    Ok(Bytes::copy_from_slice(&stored))
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, stored: &[u8]) -> Result<T> {
    serde_json::from_slice(plain_json(key, stored)?).map_err(|error| malformed(key, &error))
}

pub(crate) fn setting<T: DeserializeOwned>(key: &str, stored: Option<&Bytes>) -> Result<Option<T>> {
    stored.map(|stored| decode(key, stored)).transpose()
}

fn plain_json<'a>(key: &str, stored: &'a [u8]) -> Result<&'a [u8]> {
    let json = stored.strip_prefix(&[PLAIN]);
    json.ok_or_else(|| damaged(key, "it was written by a newer Switchyard"))
}

fn invalid(error: serde_json::Error) -> StorageError {
    StorageError::Invalid(error.to_string())
}

/// The parser's own message may quote a value, and routes hold credentials.
fn malformed(key: &str, error: &serde_json::Error) -> StorageError {
    damaged(key, format_args!("it is malformed at byte {}", error.column()))
}

fn damaged(key: &str, cause: impl std::fmt::Display) -> StorageError {
    StorageError::Damaged(format!("cannot read {key} in the revisions: {cause}"))
}

/// For `tools/fuzz`: reads the input as a commit's keys and values, parted by zero bytes.
pub fn fuzz_revision(input: &[u8]) {
    let parts = Vec::from_iter(input.split(|&byte| byte == 0));
    let entry = |pair: &[&[u8]]| {
        (String::from_utf8_lossy(pair[0]).into(), pair.get(1).map(|it| Bytes::copy_from_slice(it)))
    };
    let changes = parts.chunks(2).map(entry).collect();
    drop(Decoder::for_ingress().changes(&ledger::Commit { number: 1, reset: false, changes }));
}

#[cfg(test)]
mod tests {
    use switchyard_model::{BrokerRoute, TriggerRoute};

    use super::*;

    impl Decoder {
        pub(crate) fn held_json(&self) -> String {
            let json = self.values.values().flat_map(|value| match value {
                StoredValue::Json(json) => json.clone(),
                StoredValue::Parsed(value) => encode_value(&**value).unwrap(),
            });
            String::from_utf8(json.collect()).unwrap()
        }
    }

    fn decode_changes(changes: &[ledger::Change]) -> Result<Vec<Change>> {
        let commit = ledger::Commit { number: 1, reset: false, changes: changes.to_vec() };
        Decoder::default().changes(&commit)
    }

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
            for shares in [false, true] {
                let Entry { key, stored, .. } = encode_change(&change, shares).unwrap();
                assert_eq!(decode_changes(&[(key, stored)]), Ok(vec![change.clone()]));
            }
        }
    }

    #[test]
    fn a_higher_minimum_reader_is_named_before_what_it_explains() {
        let minimum = |version| (MINIMUM_READER_KEY.into(), encode(&version).ok());
        assert!(decode_changes(&[minimum(READER_VERSION)]).is_ok());
        let entries = [("channel/c".to_owned(), None), minimum(READER_VERSION + 1)];
        let error = decode_changes(&entries).unwrap_err().to_string();
        assert!(error.contains(&format!("reader version {}", READER_VERSION + 1)), "{error}");
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = decode_changes(&[("broker/b".into(), Some("\x03{}".into()))]).unwrap_err();
        assert!(error.to_string().contains("newer Switchyard"), "{error}");
    }
}
