//! Checks a partition's last segment at start-up, and tells a torn write from damage.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::files::{self, AtPath};
use super::frame::{HEADER_BYTES, Header, Salt};
use super::index::{Index, Location};
use super::segment::{Scanner, Segment};
use crate::{Result, StorageError};

/// The smallest unit that a disk writes or loses whole.
const SECTOR_BYTES: usize = 512;
/// CRC-32's polynomial, bit-reversed.
const POLYNOMIAL: u32 = 0xEDB8_8320;

/// The sound part of the segment that takes appends.
pub(super) struct Active {
    pub end: Location,
    pub last_timestamp: u64,
    pub index: Index,
}

impl Active {
    pub(super) fn empty(segment: Segment) -> Self {
        let last_timestamp = segment.previous_timestamp;
        Self { end: segment.first_location(), last_timestamp, index: Index::default() }
    }

    /// Takes in the record stored at the end.
    pub(super) fn extend(&mut self, header: &Header) {
        self.index.observe(header, self.end.position);
        self.end.offset += 1;
        self.end.position += header.frame_len() as u64;
        self.last_timestamp = header.timestamp;
    }
}

/// Cuts off a torn tail. Damage is returned beside the records before it, and left in place.
pub(super) fn recover(
    dir: &Path,
    segment: Segment,
    salt: Salt,
) -> Result<(Active, Option<StorageError>)> {
    let path = segment.path(dir);
    let mut active = Active::empty(segment);
    let mut file = File::options().read(true).write(true).open(&path).at(&path)?;
    match scan(Scanner::open(path.clone(), salt, active.end)?, &mut active) {
        Err(damage @ StorageError::Damaged(_)) => {
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(active.end.position)).at(&path)?;
            file.read_to_end(&mut tail).at(&path)?;
            if !is_torn(&tail, active.end, salt) {
                return Ok((active, Some(damage)));
            }
            file.set_len(active.end.position).at(&path)?;
            let (file, offset, bytes) = (path.display(), active.end.offset, tail.len());
            tracing::warn!(%file, offset, bytes, "removed a write that a crash left unfinished");
        }
        other => other?,
    }
    // A killed process may have left records, or the file itself, in the page cache only.
    file.sync_data().at(&path)?;
    files::sync_dir(dir)?;
    Ok((active, None))
}

fn scan(mut scanner: Scanner, active: &mut Active) -> Result<()> {
    while scanner.location.position < scanner.file_len {
        let header = scanner.header()?;
        scanner.body(&header)?;
        active.extend(&header);
    }
    Ok(())
}

/// Whether an unfinished write explains `tail`, which runs from the first bad record to the end
/// of the file. Such a write leaves bytes missing, blank or foreign; it does not alter a few.
fn is_torn(tail: &[u8], location: Location, salt: Salt) -> bool {
    let Some((header, rest)) = tail.split_first_chunk() else { return true };
    let header = Header::parse(header);
    let looks_unwritten = match (header.mismatch(salt), rest.get(..header.body_len())) {
        (0, _) if header.offset != location.offset => false,
        (0, None) => return true,
        (0, Some(body)) => {
            !is_one_bit(header.body_mismatch(salt, body), body.len())
                && has_blank(tail, location, header.frame_len())
        }
        (mismatch, _) => {
            let foreign =
                header.offset != location.offset && !begins_altered_record(&header, rest, salt);
            !is_one_bit(mismatch, HEADER_BYTES)
                && (foreign || has_blank(tail, location, HEADER_BYTES))
        }
    };
    looks_unwritten && !has_later_group(tail, location, salt)
}

/// Whether a header that fails its own checksum still vouches for the body behind it.
fn begins_altered_record(header: &Header, rest: &[u8], salt: Salt) -> bool {
    rest.get(..header.body_len()).is_some_and(|body| header.body_mismatch(salt, body) == 0)
}

/// A group is written only after the one before it was synced, and so acknowledged.
fn has_later_group(tail: &[u8], location: Location, salt: Salt) -> bool {
    let possible = location.offset..=location.offset.saturating_add(tail.len() as u64);
    tail.array_windows().skip(1).map(Header::parse).any(|header| {
        header.starts_group() && possible.contains(&header.offset) && header.mismatch(salt) == 0
    })
}

/// Whether the first `len` bytes touch a sector of zeros, or zeros that run to the file's end.
fn has_blank(tail: &[u8], location: Location, len: usize) -> bool {
    let blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let to_boundary = SECTOR_BYTES - (location.position % SECTOR_BYTES as u64) as usize;
    let (first, rest) = tail.split_at(to_boundary.min(tail.len()));
    let later_sectors = len.saturating_sub(first.len()).div_ceil(SECTOR_BYTES);
    blank(first)
        || rest.chunks(SECTOR_BYTES).take(later_sectors).any(blank)
        || blank(&tail[len - 1..])
}

/// Whether one flipped bit, in `len` bytes or in their checksum, gives this mismatch. A CRC is
/// linear, so the mismatch depends only on how far from the end the bit lies.
fn is_one_bit(mismatch: u32, len: usize) -> bool {
    let shift = |crc: &u32| Some((crc >> 1) ^ if crc & 1 == 1 { POLYNOMIAL } else { 0 });
    std::iter::successors(Some(1 << 31), shift).take(32 + 8 * len).any(|crc| crc == mismatch)
}
