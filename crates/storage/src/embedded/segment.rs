//! One file of records: its name, its index file, and reading it in order.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use switchyard_model::Offset;

use super::files::{self, AtPath};
use super::frame::{HEADER_BYTES, Header, Salt};
use super::index::{Index, Location};
use crate::{Result, StorageError};

const READ_BUFFER_BYTES: usize = 64 * 1024;

/// All that start-up, retention and searches need to know of a segment is in its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) struct Segment {
    /// The offset of its first record.
    pub base: Offset,
    /// The timestamp of the last record before it.
    pub previous_timestamp: u64,
}

impl Segment {
    /// The segments in a partition's folder, oldest first.
    pub(super) fn list(dir: &Path) -> Result<Vec<Self>> {
        let mut segments: Vec<_> =
            files::list(dir)?.iter().filter_map(|n| Self::parse(n)).collect();
        segments.sort_unstable();
        Ok(segments)
    }

    fn parse(file_name: &str) -> Option<Self> {
        let (base, timestamp) = file_name.strip_suffix(".log")?.split_once('-')?;
        Some(Self { base: base.parse().ok()?, previous_timestamp: timestamp.parse().ok()? })
    }

    pub(super) fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:020}-{}.log", self.base, self.previous_timestamp))
    }

    fn index_path(self, dir: &Path) -> PathBuf {
        self.path(dir).with_extension("index")
    }

    pub(super) fn first_location(self) -> Location {
        Location { offset: self.base, position: 0 }
    }

    pub(super) fn create(self, dir: &Path) -> Result<()> {
        let path = self.path(dir);
        File::options().create(true).append(true).open(&path).at(&path)?;
        files::sync_dir(dir)
    }

    /// Zero if there is no telling, which the read that meets it reports.
    pub(super) fn size(self, dir: &Path) -> u64 {
        fs::metadata(self.path(dir)).map_or(0, |metadata| metadata.len())
    }

    pub(super) fn remove(self, dir: &Path) -> Result<()> {
        for path in [self.index_path(dir), self.path(dir)] {
            files::if_present(fs::remove_file(&path)).at(&path)?;
        }
        Ok(())
    }

    /// An index can always be made again, so this neither syncs nor fails.
    pub(super) fn store_index(self, dir: &Path, index: &Index, salt: Salt) {
        let path = self.index_path(dir);
        if let Err(error) = fs::write(&path, index.encode(salt)).at(&path) {
            tracing::debug!(%error, "could not store a segment's index");
        }
    }

    pub(super) fn load_index(self, dir: &Path, salt: Salt) -> Option<Index> {
        Index::decode(&fs::read(self.index_path(dir)).ok()?, salt)
    }
}

/// Reads a segment's records in order, checking each. A header is followed by `body` or `skip`.
pub(super) struct Scanner {
    path: PathBuf,
    file: BufReader<File>,
    salt: Salt,
    pub file_len: u64,
    /// The record it is at.
    pub location: Location,
}

impl Scanner {
    pub(super) fn open(path: PathBuf, salt: Salt, location: Location) -> Result<Self> {
        let mut file = File::open(&path).at(&path)?;
        let file_len = file.metadata().at(&path)?.len();
        file.seek(SeekFrom::Start(location.position)).at(&path)?;
        let file = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        Ok(Self { path, file, salt, file_len, location })
    }

    pub(super) fn header(&mut self) -> Result<Header> {
        self.require(HEADER_BYTES)?;
        let mut bytes = [0; HEADER_BYTES];
        self.file.read_exact(&mut bytes).at(&self.path)?;
        let header = Header::parse(&bytes);
        if header.mismatch(self.salt) != 0 {
            return Err(self.damage("has a header that fails its checksum"));
        }
        if header.offset != self.location.offset {
            return Err(self.damage(&format!("is missing; {} is in its place", header.offset)));
        }
        self.require(header.frame_len())?;
        Ok(header)
    }

    pub(super) fn body(&mut self, header: &Header) -> Result<Vec<u8>> {
        let mut body = vec![0; header.body_len()];
        self.file.read_exact(&mut body).at(&self.path)?;
        if header.body_mismatch(self.salt, &body) != 0 {
            return Err(self.damage("fails its checksum"));
        }
        self.advance(header);
        Ok(body)
    }

    pub(super) fn skip(&mut self, header: &Header) -> Result<()> {
        self.file.seek_relative(header.body_len() as i64).at(&self.path)?;
        self.advance(header);
        Ok(())
    }

    /// Indexes the rest of the file, up to any damage, which the read that meets it reports.
    pub(super) fn build_index(mut self) -> Result<Index> {
        let mut index = Index::default();
        loop {
            let header = match self.header() {
                Err(StorageError::Damaged(_)) => return Ok(index),
                other => other?,
            };
            index.observe(&header, self.location.position);
            self.skip(&header)?;
        }
    }

    fn advance(&mut self, header: &Header) {
        self.location.offset += 1;
        self.location.position += header.frame_len() as u64;
    }

    fn require(&self, bytes: usize) -> Result<()> {
        if self.location.position + bytes as u64 > self.file_len {
            return Err(self.damage("is cut off by the end of the file"));
        }
        Ok(())
    }

    fn damage(&self, problem: &str) -> StorageError {
        let Location { offset, position } = self.location;
        files::damaged(
            &self.path,
            format!("the record at offset {offset} (byte {position}) {problem}"),
        )
    }
}
