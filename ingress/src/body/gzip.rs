//! Compressed bodies.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::rejection::Rejection;

/// How much is inflated before other tasks get a turn.
const STEP: usize = 64 << 10;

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

/// The longest form of `size` bytes. Data that does not compress grows a little.
pub(super) fn longest(size: usize) -> usize {
    size.saturating_add(size / 100).saturating_add(1024)
}

/// The content, or `None` as soon as it proves longer than `limit`.
pub(super) async fn inflate(packed: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Rejection> {
    let mut decoder = MultiGzDecoder::new(packed);
    let mut content = Vec::new();
    loop {
        let step = STEP.min((limit - content.len()).saturating_add(1));
        let read = decoder.by_ref().take(step as u64).read_to_end(&mut content);
        let read = read.map_err(|error| Rejection::BodyBroken(format!("invalid gzip: {error}")))?;
        if content.len() > limit {
            return Ok(None);
        } else if read < step {
            content.shrink_to_fit();
            return Ok(Some(content));
        }
        tokio::task::yield_now().await;
    }
}
