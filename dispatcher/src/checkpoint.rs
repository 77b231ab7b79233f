//! A partition's checkpoint as it is stored: a version byte, then these types in postcard.
//! Postcard names no fields, so any change to them needs a new version.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use switchyard_delivery::budget::Key;
use switchyard_delivery::clock::Millis;
use switchyard_delivery::{Failure, Leg};
use switchyard_model::progress::Report;
use switchyard_model::progress::format::{
    FORMAT_VERSION, Unreadable, WITH_MOVES, WITH_POSITION, decode_prefix,
};
use switchyard_model::{Offset, Position, Revision, Uid};

use crate::engine::{Destinations, Junk, Moves, Owed, Unread};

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
