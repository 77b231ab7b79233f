//! The journal in which requests for replays and skips wait for the controller. Any node appends
//! to it, and the controller turns the requests into revisions.

use std::sync::Arc;

use bytes::Bytes;
use switchyard_model::{MoveRequest, RoutingTable};
use switchyard_storage::{Journal, Result, Storage};

use crate::format::{decode, encode};

const JOURNAL: &str = "moves";
const FILLERS_PER_APPEND: u64 = 1024;

/// A move is numbered by its offset. If the journal has lost its tail, its next offsets are numbers
/// that routes already have, and a request there would pass for a repeat. So this uses them up
/// with empty entries, which a reader must pass over.
pub async fn open_moves(storage: &dyn Storage, table: &RoutingTable) -> Result<Arc<dyn Journal>> {
    let journal = storage.journal(JOURNAL).await?;
    let used = table.triggers().values().filter_map(|route| Some(route.moves.last()?.number)).max();
    let mut lost = used.unwrap_or(0).saturating_sub(journal.bounds().await?.end);
    if lost > 0 {
        tracing::error!(lost, "the journal of replays and skips has lost entries");
    }
    while lost > 0 {
        let count = lost.min(FILLERS_PER_APPEND);
        journal.append(vec![Bytes::new(); count as usize]).await?;
        lost -= count;
    }
    Ok(journal)
}

/// Returns the move's number, once it would survive a crash.
pub async fn append_move(
    storage: &dyn Storage,
    table: &RoutingTable,
    request: &MoveRequest,
) -> Result<u64> {
    Ok(open_moves(storage, table).await?.append(vec![encode(request)?]).await? + 1)
}

pub fn decode_move(stored: &[u8]) -> Result<MoveRequest> {
    decode("a replay or skip", stored)
}

#[cfg(test)]
mod tests {
    use switchyard_model::MoveKind;

    use super::*;

    #[test]
    fn a_request_survives_storage() {
        let request = MoveRequest {
            broker: "b".into(),
            incarnation: "one".into(),
            trigger: None,
            as_of: 5,
            applied: 10,
            kind: MoveKind::Skip,
            offsets: vec![0..7, 0..9],
            epochs: vec![2, 0],
        };
        assert_eq!(decode_move(&encode(&request).unwrap()), Ok(request));
    }
}
