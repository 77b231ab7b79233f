//! Reading an HTTP/1.1 response out of the bytes received so far. `httparse` knows the syntax.

use std::mem::MaybeUninit;

use bytes::{Buf, BytesMut};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use httparse::{Header, Status};
use switchyard_event::http::is_mark_of_event;

use super::{MAX_RESPONSE_HEAD, NoAnswer};

const MAX_RESPONSE_HEADERS: usize = 100;
/// For a chunk's size with its extensions, and for all trailers together.
const MAX_CHUNK_FRAMING: usize = 4096;

pub(super) struct Head {
    pub(super) response: Response<()>,
    pub(super) body: Framing,
    pub(super) keeps_alive: bool,
}

/// Finds the final head, past any informational ones.
#[derive(Default)]
pub(super) struct HeadReader {
    /// So much is known to hold no empty line, which keeps a head that drips cheap.
    searched: usize,
    informational_bytes: usize,
}

impl HeadReader {
    /// Takes the head out of `received` once it is whole.
    pub(super) fn take(&mut self, received: &mut BytesMut) -> Result<Option<Head>, NoAnswer> {
        loop {
            let unsearched = &received[self.searched.saturating_sub(2)..];
            let may_be_whole = self.searched == 0 || has_empty_line(unsearched);
            let parsed = if may_be_whole { parse_head(received)? } else { None };
            let length = parsed.as_ref().map_or(received.len(), |(length, _)| *length);
            if self.informational_bytes + length > MAX_RESPONSE_HEAD {
                return Err(malformed("its head is too large"));
            }
            let Some((_, head)) = parsed else {
                self.searched = length;
                return Ok(None);
            };
            received.advance(length);
            let status = head.response.status();
            if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                return Ok(Some(head));
            }
            *self = Self { searched: 0, informational_bytes: self.informational_bytes + length };
        }
    }
}

fn has_empty_line(bytes: &[u8]) -> bool {
    bytes.ends_with(b"\n\n")
        || bytes.windows(3).any(|it| it == b"\n\r\n" || it.starts_with(b"\n\n"))
}

fn parse_head(received: &[u8]) -> Result<Option<(usize, Head)>, NoAnswer> {
    let mut room = [const { MaybeUninit::uninit() }; MAX_RESPONSE_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let parsing = httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut parsed,
        received,
        &mut room,
    );
    let Status::Complete(length) = parsing.map_err(malformed)? else { return Ok(None) };
    let (headers, is_1_1) = (&*parsed.headers, parsed.version == Some(1));
    let mut response = Response::new(());
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
    *response.status_mut() = status;
    // Only a reply or a refusal says anything in its headers.
    if status == StatusCode::OK
        || !status.is_success()
        || headers.iter().any(|it| is_mark_of_event(it.name, it.value))
    {
        for Header { name, value } in headers {
            let name = HeaderName::from_bytes(name.as_bytes()).map_err(malformed)?;
            response.headers_mut().append(name, HeaderValue::from_bytes(value).map_err(malformed)?);
        }
    }
    let body = match status.as_u16() {
        100..200 | 204 | 304 => Framing::Length(0),
        _ => Framing::declared(headers, is_1_1)?,
    };
    let says = |word: &[u8]| list(headers, "connection").any(|it| it.eq_ignore_ascii_case(word));
    let keeps_alive = !says(b"close")
        && (is_1_1 || says(b"keep-alive"))
        && body != Framing::UntilClosed
        && status != StatusCode::SWITCHING_PROTOCOLS;
    Ok(Some((length, Head { response, body, keeps_alive })))
}

/// The comma-separated items of all headers of one name.
fn list<'a>(headers: &'a [Header<'_>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// What is still to come of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Framing {
    fn declared(headers: &[Header<'_>], is_1_1: bool) -> Result<Self, NoAnswer> {
        match list(headers, "transfer-encoding").last() {
            Some(_) if !is_1_1 => return Err(malformed("HTTP/1.0 has no Transfer-Encoding")),
            Some(coding) if coding.eq_ignore_ascii_case(b"chunked") => return Ok(Self::ChunkSize),
            Some(_) => return Ok(Self::UntilClosed),
            None => {}
        }
        let mut lengths = list(headers, "content-length").map(|digits| {
            let digits = str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?;
            digits.parse::<u64>().ok()
        });
        match lengths.next() {
            None => Ok(Self::UntilClosed),
            Some(Some(first)) if lengths.all(|other| other == Some(first)) => {
                Ok(Self::Length(first))
            }
            Some(_) => Err(malformed("its Content-Length is not one number")),
        }
    }

    pub(super) fn is_whole(self) -> bool {
        self == Self::Length(0)
    }

    /// Moves as much of the body as has come from `received` to `body`.
    pub(super) fn take(
        &mut self,
        received: &mut BytesMut,
        body: &mut BytesMut,
    ) -> Result<(), NoAnswer> {
        while !received.is_empty() && !self.is_whole() {
            let mut copy = |left: u64| {
                let count = received.len().min(usize::try_from(left).unwrap_or(usize::MAX));
                body.extend_from_slice(&received[..count]);
                (count, left - count as u64)
            };
            let (used, next) = match *self {
                Self::UntilClosed => (copy(u64::MAX).0, Self::UntilClosed),
                Self::Length(left) => {
                    let (used, left) = copy(left);
                    (used, Self::Length(left))
                }
                Self::Chunk(left) => match copy(left) {
                    (used, 0) => (used, Self::ChunkEnd),
                    (used, left) => (used, Self::Chunk(left)),
                },
                _ => match self.between_chunks(received)? {
                    Some(step) => step,
                    None if received.len() <= MAX_CHUNK_FRAMING => return Ok(()),
                    None => return Err(malformed("a chunk's size or the trailers are too large")),
                },
            };
            received.advance(used);
            *self = next;
        }
        Ok(())
    }

    fn between_chunks(self, received: &[u8]) -> Result<Option<(usize, Self)>, NoAnswer> {
        let received = &received[..received.len().min(MAX_CHUNK_FRAMING)];
        Ok(match (self, received) {
            (Self::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(received).map_err(malformed)? {
                    Status::Complete((used, 0)) => Some((used, Self::Trailers)),
                    Status::Complete((used, size)) => Some((used, Self::Chunk(size))),
                    Status::Partial => None,
                }
            }
            (Self::ChunkEnd, [b'\r']) => None,
            (Self::ChunkEnd, [b'\r', b'\n', ..]) => Some((2, Self::ChunkSize)),
            (Self::Trailers, [b'\r', b'\n', ..]) => Some((2, Self::Length(0))),
            (Self::Trailers, _) => {
                let end = received.windows(4).position(|it| it == b"\r\n\r\n");
                end.map(|end| (end + 4, Self::Length(0)))
            }
            _ => return Err(malformed("a chunk does not have the size that it gives")),
        })
    }
}

fn malformed(why: impl std::fmt::Display) -> NoAnswer {
    NoAnswer(format!("the response is malformed: {why}"))
}
