//! The versions of a checkpoint: a version byte, then postcard, which names no fields.

use serde::de::DeserializeOwned;

use super::LogCut;
use crate::Position;

pub const FORMAT_VERSION: u8 = 1;
/// The same, and then the moves. Written only while there are some, so that a release that knows
/// only version 1 can still take over from one that nobody has asked to replay or skip.
pub const WITH_MOVES: u8 = 2;
/// The position and the cuts, all of version 2, and then the junk.
pub const WITH_POSITION: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("the checkpoint has format version {0}, from a newer Switchyard")]
    Version(u8),
    #[error("the checkpoint is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

/// Reads `T` from where the report begins, and leaves the rest.
pub fn decode_prefix<T: DeserializeOwned>(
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
