//! The stored form of the ledger's journal entries.

use bytes::{Buf, BufMut, Bytes};
use switchyard_auth::sealing::SEAL_BYTES;
use switchyard_model::Offset;

use super::Change;
use crate::{MAX_JOURNAL_ENTRY, Result, StorageError};

const VERSION: u8 = 1;
const CLAIM: u8 = 0;
const PART_HEADER: usize = 34;
const MAX_PART_BODY: usize = MAX_JOURNAL_ENTRY - PART_HEADER - SEAL_BYTES;
/// The length that marks a removed key.
const REMOVED: u32 = u32::MAX;
/// The most that one commit, or the whole map, may hold.
pub const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    Commit = 1,
    Snapshot = 2,
}

/// What all parts of one commit or snapshot share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub kind: Kind,
    pub epoch: Offset,
    pub number: u64,
    /// The writer had read everything before this offset and found no later claim.
    pub checked: Offset,
}

pub(super) struct Part {
    pub header: Header,
    pub index: u32,
    pub count: u32,
    pub body: Bytes,
}

pub(super) enum Entry {
    Claim,
    Part(Part),
}

impl Entry {
    pub(super) fn decode(offset: Offset, bytes: Bytes) -> Result<Self> {
        match bytes[..] {
            [VERSION, CLAIM] => Ok(Self::Claim),
            [version, ..] if version > VERSION => Err(StorageError::Damaged(format!(
                "the ledger entry at offset {offset} has format {version}, newer than this \
                 release reads ({VERSION})"
            ))),
            _ => decode_part(bytes).map(Self::Part).ok_or_else(|| malformed(offset)),
        }
    }

    /// The epoch of the writer of this entry, which is stored at `offset`.
    pub(super) fn epoch(&self, offset: Offset) -> Offset {
        match self {
            Self::Claim => offset,
            Self::Part(part) => part.header.epoch,
        }
    }
}

pub(super) fn malformed(offset: Offset) -> StorageError {
    StorageError::Damaged(format!("the ledger entry at offset {offset} is malformed"))
}

pub(super) fn claim() -> Bytes {
    Bytes::from_static(&[VERSION, CLAIM])
}

fn decode_part(mut bytes: Bytes) -> Option<Part> {
    if bytes.len() < PART_HEADER || bytes.get_u8() != VERSION {
        return None;
    }
    let kind = bytes.get_u8();
    let header = Header {
        kind: [Kind::Commit, Kind::Snapshot].into_iter().find(|known| *known as u8 == kind)?,
        epoch: bytes.get_u64_le(),
        number: bytes.get_u64_le(),
        checked: bytes.get_u64_le(),
    };
    Some(Part { header, index: bytes.get_u32_le(), count: bytes.get_u32_le(), body: bytes })
}

/// What a key and its value count towards [`MAX_BYTES`].
pub(super) fn entry_size(key: &str, value_bytes: usize) -> usize {
    8 + key.len() + value_bytes
}

/// Encodes changes of at most [`MAX_BYTES`] as one or more journal entries.
pub(super) fn encode<'a>(
    header: Header,
    changes: impl Iterator<Item = (&'a String, Option<&'a Bytes>)>,
) -> Vec<Bytes> {
    let mut body = Vec::new();
    for (key, value) in changes {
        body.put_u32_le(key.len() as u32);
        body.put_u32_le(value.map_or(REMOVED, |value| value.len() as u32));
        body.put_slice(key.as_bytes());
        body.put_slice(value.map_or(&[], |value| value));
    }
    let mut chunks: Vec<&[u8]> = body.chunks(MAX_PART_BODY).collect();
    if chunks.is_empty() {
        chunks.push(&[]);
    }
    let encode_part = |(index, chunk): (usize, &&[u8])| {
        let mut part = Vec::with_capacity(PART_HEADER + chunk.len());
        part.put_slice(&[VERSION, header.kind as u8]);
        part.put_u64_le(header.epoch);
        part.put_u64_le(header.number);
        part.put_u64_le(header.checked);
        part.put_u32_le(index as u32);
        part.put_u32_le(chunks.len() as u32);
        part.put_slice(chunk);
        Bytes::from(part)
    };
    chunks.iter().enumerate().map(encode_part).collect()
}

/// Values are copied, so that one which lives long does not pin a whole snapshot.
pub(super) fn decode_changes(mut body: &[u8]) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    while !body.is_empty() {
        let key_len = body.try_get_u32_le().ok()?;
        let value_len = body.try_get_u32_le().ok()?;
        let key = str::from_utf8(body.split_off(..key_len as usize)?).ok()?;
        let value = match value_len {
            REMOVED => None,
            len => Some(Bytes::copy_from_slice(body.split_off(..len as usize)?)),
        };
        changes.push((key.to_owned(), value));
    }
    Some(changes)
}
