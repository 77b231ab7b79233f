//! A partition's checkpoint as it is stored: a version byte, then these types in postcard.
//! Postcard names no fields, so any change to them needs a new version.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use switchyard_routing::{Revision, Uid};
use switchyard_storage::{Offset, Position};

use crate::clock::Millis;
use crate::engine::{Destinations, Junk, Key, Leg, Moves, Owed, Unread};
use crate::failure::Failure;
use crate::progress::{LogCut, Report};

const FORMAT_VERSION: u8 = 1;
/// The same, and then the moves. Written only while there are some, so that a release that knows
/// only version 1 can still take over from one that nobody has asked to replay or skip.
const WITH_MOVES: u8 = 2;
/// The position and the cuts, all of version 2, and then the junk.
const WITH_POSITION: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) report: Report,
    /// The revision by whose rules the records before the head were matched.
    pub(crate) revision: Revision,
    /// Only the lanes that differ from the head.
    pub(crate) lanes: Vec<(Uid, SavedLane)>,
    #[serde(skip)]
    pub(crate) moves: Vec<(Uid, SavedMoves)>,
    /// That of the head, or the default if only its offset is known.
    #[serde(skip)]
    pub(crate) position: Position,
    #[serde(skip)]
    pub(crate) junk: Junk,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedMoves {
    pub(crate) moves: Moves,
    /// That of the first replay.
    pub(crate) lane: Option<SavedLane>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedLane {
    pub(crate) unread: Unread,
    pub(crate) owed: Owed,
    /// Blocked keys, each with the offset from which its events are left in the log.
    pub(crate) deferred: Vec<(Key, Offset)>,
    pub(crate) waits_for: Destinations,
    pub(crate) first_stored_at: Millis,
    pub(crate) entries: Vec<SavedEntry>,
}

impl SavedLane {
    /// The lowest offset that the lane has not settled.
    pub(crate) fn floor(&self) -> Option<Offset> {
        let entry = self.entries.first().map(|entry| entry.step);
        self.deferred.iter().map(|(_, from)| *from).chain(entry).chain(self.unread.lowest()).min()
    }
}

/// An unsettled event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedEntry {
    /// Its offset less that of the entry before it.
    pub(crate) step: Offset,
    pub(crate) leg: Leg,
    pub(crate) attempts: u32,
    /// 0 if it is due at once.
    pub(crate) due: Millis,
    pub(crate) key: Option<Key>,
    /// On the dead-letter legs, `None` repeats the last failure saved before it.
    pub(crate) failure: Option<Arc<Failure>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the checkpoint has format version {0}, from a newer Switchyard")]
    Version(u8),
    #[error("the checkpoint is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

impl Checkpoint {
    pub(crate) fn encode(&self) -> Bytes {
        let Self { position, report: Report { cuts, .. }, moves, junk, .. } = self;
        let encoded = if *position != Position::default() || !cuts.is_empty() || !junk.is_empty() {
            postcard::to_extend(&(position, cuts, self, moves, junk), vec![WITH_POSITION])
        } else if moves.is_empty() {
            postcard::to_extend(self, vec![FORMAT_VERSION])
        } else {
            postcard::to_extend(&(self, moves), vec![WITH_MOVES])
        };
        encoded.expect("a Vec takes any length").into()
    }

    pub(crate) fn decode(stored: &[u8]) -> Result<Self, Unreadable> {
        if stored.first() == Some(&FORMAT_VERSION) {
            return decode_prefix(stored).map(|(.., checkpoint)| checkpoint);
        }
        if stored.first() == Some(&WITH_MOVES) {
            let (.., (checkpoint, moves)): (_, _, (Self, _)) = decode_prefix(stored)?;
            return Ok(Self { moves, ..checkpoint });
        }
        let (position, cuts, (checkpoint, moves, junk)): (_, _, (Self, _, _)) =
            decode_prefix(stored)?;
        Ok(Self {
            moves,
            position,
            junk,
            report: Report { cuts, ..checkpoint.report },
            ..checkpoint
        })
    }

    /// Leaves out what a release that reads only versions 1 and 2 could not.
    pub(crate) fn keep_to_version_2(&mut self) {
        (self.position, self.report.cuts, self.junk) = Default::default();
    }

    /// The lowest offset that some Trigger has not settled.
    pub(crate) fn floor(&self) -> Offset {
        let first_entries = self.lanes.iter().filter_map(|(_, lane)| lane.entries.first());
        first_entries.map(|entry| entry.step).fold(self.report.progress.rematch_from, Offset::min)
    }
}

pub(crate) fn decode_prefix<T: DeserializeOwned>(
    stored: &[u8],
) -> Result<(Position, Vec<LogCut>, T), Unreadable> {
    match stored.split_first() {
        Some((&(FORMAT_VERSION | WITH_MOVES), body)) => {
            Ok((Position::default(), Vec::new(), postcard::from_bytes(body)?))
        }
        Some((&WITH_POSITION, body)) => Ok(postcard::from_bytes(body)?),
        Some((&version, _)) => Err(Unreadable::Version(version)),
        None => Err(postcard::Error::DeserializeUnexpectedEnd.into()),
    }
}
