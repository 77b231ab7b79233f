//! How the store lays out its ledger: keys, and values of a two-byte header and JSON.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchyard_storage::{Result, StorageError};
use url::Url;

const FORMAT: u8 = 1;
const FROM_MANIFEST: u8 = 1;
const HEADER: usize = 2;

pub(super) const OBJECTS: &str = "object/";
pub(super) const CLAIMS: &str = "claim/";
pub(super) const PRUNED: &str = "pruned/";
pub(super) const LEADER: &str = "leader";

/// The node that writes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leader {
    pub(super) url: Url,
    /// New at each election, so that whoever has the URL next is not mistaken for the leader.
    /// It is also the token with which other nodes forward, so it must never be shown.
    pub(super) term: String,
}

/// A stored value. It stays serialized, which takes a tenth of the memory of a JSON tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry(Bytes);

impl Entry {
    pub(super) fn new(value: &impl Serialize, from_manifest: bool) -> Self {
        let mut bytes = vec![FORMAT, if from_manifest { FROM_MANIFEST } else { 0 }];
        serde_json::to_writer(&mut bytes, value).expect("stored types have string keys");
        // A copy, because allocators may shrink a buffer in place and keep its spare half.
        Self(Bytes::copy_from_slice(&bytes))
    }

    pub(super) fn decode(key: &str, bytes: Bytes) -> Result<Self> {
        match bytes[..] {
            [FORMAT, _, ..] => Ok(Self(bytes)),
            [format, ..] if format > FORMAT => Err(StorageError::Damaged(format!(
                "resource entry {key} has format {format}, and this build reads up to {FORMAT}"
            ))),
            _ => Err(StorageError::Damaged(format!("resource entry {key} has no header"))),
        }
    }

    pub(super) fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    pub(crate) fn json(&self) -> Bytes {
        self.0.slice(HEADER..)
    }

    pub(crate) fn is_from_manifest(&self) -> bool {
        self.0[1] & FROM_MANIFEST != 0
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0[HEADER..]).ok()
    }

    pub(crate) fn value(&self) -> Value {
        self.parse().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = Entry::decode("object/a", Bytes::from_static(b"\x02\x00{}")).unwrap_err();
        assert!(error.to_string().contains("object/a has format 2"), "{error}");
        assert!(Entry::decode("object/a", Bytes::from_static(b"\x01")).is_err());
    }
}
