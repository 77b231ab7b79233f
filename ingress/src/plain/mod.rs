//! The short way for plain requests: an HTTP/1.1 POST of a small, stated length that comes promptly.
//!
//! Nearly every event arrives so, and a general server would spend more on it than storing it takes.
//! At the first request of any other kind the connection passes to hyper for good, with the bytes
//! read so far. So whatever is unusual or malformed is judged there, and nothing is refused here.
//! A request that has come whole is seen through, even if its sender leaves.

pub(crate) mod fuzz;

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::pin::pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use httparse::Status;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::answer::Answer;
use crate::limits::{HEAD_TIMEOUT, SMALL_BODY};

const MAX_PLAIN_HEADERS: usize = 64;
const MAX_PLAIN_HEAD: usize = 16 * 1024;
/// How long a plain request may take from its first byte to its last, and in how many reads.
const PROMPTLY: Duration = Duration::from_millis(250);
const MAX_READS: usize = 64;
const READ_BYTES: usize = 1024;

/// A connection that is for hyper to go on with.
pub(crate) struct Handover {
    pub(crate) unread: Bytes,
    /// By when the head of its next request is due.
    pub(crate) deadline: Instant,
    /// It has carried HTTP/1.1, so it cannot turn to HTTP/2.
    pub(crate) is_used: bool,
}

enum Parsed {
    /// The request, without its body, and the lengths of its head and of the whole.
    Plain(Request<()>, usize, usize),
    Incomplete,
    Other,
}

/// Answers plain requests until the connection ends or is to be handed over.
pub(crate) async fn serve<F: Future<Output = Answer>>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    shutdown: &CancellationToken,
    handle: impl Fn(Request<Full<Bytes>>) -> F,
) -> std::io::Result<Option<Handover>> {
    let mut stopping = pin!(shutdown.cancelled());
    let mut idle = pin!(sleep(HEAD_TIMEOUT));
    let (mut unread, mut is_used) = (BytesMut::new(), false);
    loop {
        if unread.is_empty() {
            unread.reserve(READ_BYTES);
            tokio::select! {
                biased;
                read = stream.read_buf(&mut unread) => if read? == 0 { break },
                () = &mut stopping => break,
                () = &mut idle => break,
            }
        }
        let Some(request) = read_request(stream, &mut unread).await? else {
            return Ok(Some(Handover {
                unread: unread.freeze(),
                deadline: idle.deadline(),
                is_used,
            }));
        };
        let answer = handle(request).await;
        let is_last = shutdown.is_cancelled() || answer.headers().contains_key(CONNECTION);
        stream.write_all(&encode(answer, is_last).await).await?;
        stream.flush().await?;
        if is_last {
            break;
        }
        is_used = true;
        idle.as_mut().reset(Instant::now() + HEAD_TIMEOUT);
    }
    // TLS takes its leave, unless the peer has stopped reading.
    timeout(PROMPTLY, stream.shutdown()).await.unwrap_or(Ok(())).map(|()| None)
}

/// `None`, with all its bytes left in `unread`, if the request is not plain.
async fn read_request(
    stream: &mut (impl AsyncRead + Unpin),
    unread: &mut BytesMut,
) -> std::io::Result<Option<Request<Full<Bytes>>>> {
    let (mut parsed, mut deadline) = (parse(unread), None);
    for _ in 0..MAX_READS {
        match parsed {
            Parsed::Plain(request, head, whole) if whole <= unread.len() => {
                let body = unread.split_to(whole).freeze().slice(head..);
                return Ok(Some(request.map(|()| Full::new(body))));
            }
            Parsed::Plain(_, _, whole) => unread.reserve(whole - unread.len() + 1),
            Parsed::Incomplete => unread.reserve(READ_BYTES),
            Parsed::Other => break,
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + PROMPTLY);
        match timeout_at(deadline, stream.read_buf(unread)).await {
            Ok(Ok(0)) | Err(_) => break,
            Ok(read) => read?,
        };
        if matches!(parsed, Parsed::Incomplete) {
            parsed = parse(unread);
        }
    }
    Ok(None)
}

fn parse(unread: &[u8]) -> Parsed {
    const START: &[u8] = b"POST /";
    if !unread.starts_with(START) {
        return if START.starts_with(unread) { Parsed::Incomplete } else { Parsed::Other };
    }
    let mut room = [const { MaybeUninit::uninit() }; MAX_PLAIN_HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    match parsed.parse_with_uninit_headers(unread, &mut room) {
        Ok(Status::Complete(head)) if head <= MAX_PLAIN_HEAD && parsed.version == Some(1) => {
            to_request(&parsed, &unread[..head])
                .map_or(Parsed::Other, |(request, body)| Parsed::Plain(request, head, head + body))
        }
        Ok(Status::Partial) if unread.len() <= MAX_PLAIN_HEAD => Parsed::Incomplete,
        _ => Parsed::Other,
    }
}

/// Gives the length of the body too. The request shares one copy of `head`.
fn to_request(parsed: &httparse::Request<'_, '_>, head: &[u8]) -> Option<(Request<()>, usize)> {
    let copy = Bytes::copy_from_slice(head);
    let shared = |part: &[u8]| match part.first().and_then(|first| head.element_offset(first)) {
        Some(start) => copy.slice(start..start + part.len()),
        None => Bytes::new(),
    };
    let mut headers = HeaderMap::with_capacity(parsed.headers.len());
    let mut length = None;
    for header in &*parsed.headers {
        let name = header_name(header.name)?;
        match name {
            CONTENT_LENGTH if length.is_none() && header.value.iter().all(u8::is_ascii_digit) => {
                length = Some(str::from_utf8(header.value).ok()?.parse().ok()?);
            }
            CONNECTION if header.value.eq_ignore_ascii_case(b"keep-alive") => {}
            CONTENT_LENGTH | CONNECTION | TRANSFER_ENCODING | EXPECT | UPGRADE => return None,
            _ => {
                _ = headers.append(name, HeaderValue::from_maybe_shared(shared(header.value)).ok()?)
            }
        }
    }
    let mut request = Request::new(());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_maybe_shared(shared(parsed.path?.as_bytes())).ok()?;
    *request.headers_mut() = headers;
    Some((request, length.filter(|&length| length <= SMALL_BODY)?))
}

/// The names of nearly every event cost no allocation.
fn header_name(name: &str) -> Option<HeaderName> {
    macro_rules! known {
        ($($known:literal),*) => {$(
            if name.eq_ignore_ascii_case($known) {
                return Some(const { HeaderName::from_static($known) });
            }
        )*};
    }
    known!("ce-id", "ce-type", "ce-source", "ce-specversion", "ce-time", "ce-subject");
    HeaderName::from_bytes(name.as_bytes()).ok()
}

async fn encode(answer: Answer, is_last: bool) -> Vec<u8> {
    let (mut head, body) = answer.into_parts();
    let mut bytes = Vec::with_capacity(128);
    if head.status == StatusCode::ACCEPTED && head.headers.is_empty() && !is_last {
        bytes.extend_from_slice(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n");
        end_with_date(&mut bytes);
        return bytes;
    }
    let Ok(body) = body.collect().await.map(|whole| whole.to_bytes());
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    if is_last {
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    bytes.extend_from_slice(format!("HTTP/1.1 {}\r\n", head.status).as_bytes());
    for (name, value) in &head.headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    end_with_date(&mut bytes);
    bytes.extend_from_slice(&body);
    bytes
}

fn end_with_date(head: &mut Vec<u8>) {
    thread_local!(static DATE: RefCell<(u64, String)> = RefCell::default());
    let now = SystemTime::now().max(UNIX_EPOCH + Duration::from_secs(1));
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    DATE.with_borrow_mut(|(of_second, line)| {
        if *of_second != second {
            (*of_second, *line) =
                (second, format!("date: {}\r\n\r\n", httpdate::HttpDate::from(now)));
        }
        head.extend_from_slice(line.as_bytes());
    });
}

#[cfg(test)]
mod tests;
