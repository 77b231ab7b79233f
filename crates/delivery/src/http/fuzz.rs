//! The fuzz target for HTTP/1.1 responses.

use bytes::BytesMut;
use http::StatusCode;

use super::framing::HeadReader;

/// A response reads the same in pieces as whole. The first byte gives their size.
pub fn response(input: &[u8]) {
    let Some((&piece, input)) = input.split_first() else { return };
    assert_eq!(read(input, usize::from(piece) + 1), read(input, usize::MAX));
}

/// The status, the body so far, and whether that is all. `None` for one that is cut short in its
/// head or malformed.
fn read(input: &[u8], piece: usize) -> Option<(StatusCode, BytesMut, bool)> {
    let (mut received, mut body) = (BytesMut::new(), BytesMut::new());
    let (mut reader, mut head) = (HeadReader::default(), None);
    for piece in input.chunks(piece) {
        received.extend_from_slice(piece);
        if head.is_none() {
            head = reader.take(&mut received).ok()?;
        }
        if let Some(head) = &mut head {
            head.body.take(&mut received, &mut body).ok()?;
        }
    }
    head.map(|head| (head.response.status(), body, head.body.is_whole()))
}
