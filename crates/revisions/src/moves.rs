//! The journal in which requests for replays and skips wait for the controller.

use bytes::Bytes;
use switchyard_model::MoveRequest;
use switchyard_storage::Result;

use crate::format::{decode, encode};

/// Any node appends [`MoveRequest`]s to this journal. The controller turns them into revisions.
pub const MOVES_JOURNAL: &str = "moves";

pub fn encode_move(request: &MoveRequest) -> Result<Bytes> {
    encode(request)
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
        assert_eq!(decode_move(&encode_move(&request).unwrap()), Ok(request));
    }
}
