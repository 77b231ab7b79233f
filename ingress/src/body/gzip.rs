//! Compressed bodies.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::rejection::Rejection;

/// Other tasks get a turn after this much input or output. Input can cost time and give nothing.
const INPUT_STEP: usize = 2 << 10;
const OUTPUT_STEP: usize = 64 << 10;

/// Room for a header with a file name and a comment, and for a block's code tables.
const FRAMING: usize = 4 << 10;

/// Any other coding is refused: subscribers would get its bytes without the header.
pub(super) fn is_used(headers: &HeaderMap) -> Result<bool, Rejection> {
    let mut is_gzip = false;
    for header in headers.get_all(CONTENT_ENCODING) {
        let header = String::from_utf8_lossy(header.as_bytes()).to_ascii_lowercase();
        for coding in header.split(',').map(str::trim) {
            match coding {
                // Some clients name their character set here.
                "" | "identity" | "utf-8" | "utf8" => {}
                "gzip" | "x-gzip" if !is_gzip => is_gzip = true,
                _ => return Err(Rejection::Coding(header.chars().take(40).collect())),
            }
        }
    }
    Ok(is_gzip)
}

/// The longest form of `size` bytes. Fast encoders spend up to nine bits on a byte.
pub(super) fn longest(size: usize) -> usize {
    size.saturating_add(size / 8).saturating_add(FRAMING)
}

/// The content, or `None` as soon as it proves longer than `limit`.
pub(super) async fn inflate(packed: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Rejection> {
    let invalid = |why: &dyn Display| Rejection::BodyBroken(format!("invalid gzip: {why}"));
    let mut decoder = MultiGzDecoder::new(Rationed { rest: packed, ration: 0 });
    let mut content = Vec::new();
    loop {
        decoder.get_mut().ration = INPUT_STEP;
        let step = OUTPUT_STEP.min((limit - content.len()).saturating_add(1));
        let has_ended = match decoder.by_ref().take(step as u64).read_to_end(&mut content) {
            Ok(read) => read < step,
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => return Err(invalid(&error)),
        };
        if content.len() > limit {
            return Ok(None);
        } else if has_ended {
            content.shrink_to_fit();
            return Ok(Some(content));
        }
        // The decoder may still hold the output of the last step.
        let consumed = packed.len() - decoder.get_ref().rest.len();
        if consumed.saturating_sub(INPUT_STEP) > longest(content.len()) {
            return Err(invalid(&format!("{consumed} bytes inflate to only {}", content.len())));
        }
        tokio::task::yield_now().await;
    }
}

/// Input that would block once its ration is used. The decoder resumes where it stopped.
struct Rationed<'a> {
    rest: &'a [u8],
    ration: usize,
}

impl BufRead for Rationed<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.ration == 0 && !self.rest.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(&self.rest[..self.ration.min(self.rest.len())])
    }

    fn consume(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
        self.ration -= bytes;
    }
}

impl Read for Rationed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}
