//! Where a message's headers are written: a map for HTTP libraries, or lines ready for the wire.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::attributes::is_header_value;

/// A name is a prefix and the rest, in lower case. A header that HTTP cannot carry is left out.
pub trait Headers {
    fn put(&mut self, name: [&str; 2], value: &[u8], earlier: Earlier);

    fn set(&mut self, name: &str, value: &[u8]) {
        self.put(["", name], value, Earlier::Replaced);
    }
}

/// What becomes of the values that a name already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    Kept,
    Replaced,
}

impl Headers for HeaderMap {
    fn put(&mut self, name: [&str; 2], value: &[u8], earlier: Earlier) {
        let name = HeaderName::try_from(name.concat());
        let (Ok(name), Ok(value)) = (name, HeaderValue::from_bytes(value)) else { return };
        match earlier {
            Earlier::Kept => drop(self.try_append(name, value)),
            Earlier::Replaced => drop(self.try_insert(name, value)),
        }
    }
}

/// An HTTP/1.1 head in the making, which spares a delivery the cost of a map.
pub struct HeaderLines {
    bytes: Vec<u8>,
    /// Where the first header begins.
    start: usize,
    /// A bit for each name so far, so that most names are known to be new without a search.
    seen_names: u64,
}

impl HeaderLines {
    /// Goes on from `opening`, which is whole lines and is never changed.
    pub fn after(opening: &[u8]) -> Self {
        const USUAL_HEAD: usize = 512;
        let mut bytes = Vec::with_capacity(opening.len() + USUAL_HEAD);
        bytes.extend_from_slice(opening);
        Self { bytes, start: opening.len(), seen_names: 0 }
    }

    /// The whole head, with the length of the body and the empty line.
    pub fn finish(mut self, body_length: usize) -> Vec<u8> {
        self.bytes.extend_from_slice(b"content-length: ");
        self.bytes.extend_from_slice(itoa::Buffer::new().format(body_length).as_bytes());
        self.bytes.extend_from_slice(b"\r\n\r\n");
        self.bytes
    }

    pub fn to_map(&self) -> HeaderMap {
        let mut map = HeaderMap::new();
        for line in self.lines() {
            let Some(colon) = line.iter().position(|&byte| byte == b':') else { continue };
            let name = str::from_utf8(&line[..colon]).unwrap_or_default();
            map.put(["", name], &line[colon + 2..line.len() - 2], Earlier::Kept);
        }
        map
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes[self.start..].split_inclusive(|&byte| byte == b'\n')
    }

    fn remove(&mut self, [prefix, rest]: [&[u8]; 2]) {
        let is_named = |line: &&[u8]| {
            let after = line.strip_prefix(prefix).and_then(|line| line.strip_prefix(rest));
            after.is_some_and(|after| after.starts_with(b":"))
        };
        if self.lines().any(|line| is_named(&line)) {
            let kept = self.lines().filter(|line| !is_named(line)).collect::<Vec<_>>().concat();
            self.bytes.truncate(self.start);
            self.bytes.extend(kept);
        }
    }
}

impl Headers for HeaderLines {
    // Most names are constants, whose checks and copies then fold away.
    #[inline(always)]
    fn put(&mut self, name: [&str; 2], value: &[u8], earlier: Earlier) {
        let name @ [prefix, rest] = name.map(str::as_bytes);
        let (Some(&first), Some(&last)) = (rest.first(), rest.last()) else { return };
        if !(is_header_value(value) && prefix.iter().all(is_in_name) && rest.iter().all(is_in_name))
        {
            return;
        }
        // Attributes have the upper half to themselves, as they are many and never replaced.
        let half = if prefix.is_empty() { 0 } else { 32 };
        let bit = 1 << (half + (rest.len() + usize::from(first) + 9 * usize::from(last)) % 32);
        if earlier == Earlier::Replaced && self.seen_names & bit != 0 {
            self.remove(name);
        }
        self.seen_names |= bit;
        self.bytes.extend_from_slice(prefix);
        self.bytes.extend_from_slice(rest);
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(b"\r\n");
    }
}

fn is_in_name(byte: &u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.')
        || matches!(byte, b'^'..=b'`' | b'|' | b'~')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_hold_what_a_map_would() {
        let names = ["id", "ib", "type", "a", "x-b3-id", "bad name", "a:b", "a\r\nb"];
        let values: [&[u8]; 7] = [b"", b"1", b"a: b", b"\t\xff", b"a\r\nid: 2", b"\0", b"\x7f"];
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let (mut lines, mut map) = (HeaderLines::after(b"POST /\r\n"), HeaderMap::new());
            for _ in 0..random.usize(..12) {
                let name = [["", "ce-"][random.usize(..2)], names[random.usize(..names.len())]];
                let value = values[random.usize(..values.len())];
                let earlier = if random.bool() { Earlier::Kept } else { Earlier::Replaced };
                lines.put(name, value, earlier);
                map.put(name, value, earlier);
            }
            assert_eq!(lines.to_map(), map);
            let head = lines.finish(7);
            assert!(
                head.starts_with(b"POST /\r\n") && head.ends_with(b"content-length: 7\r\n\r\n")
            );
        }
    }
}
