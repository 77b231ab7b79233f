//! A partition's checkpoint, in two files that are overwritten in turn.
//!
//! A save then takes one sync and usually no new space, and a crash can tear only the file that
//! held the older checkpoint.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;

use super::files::{self, AtPath};
use crate::{Result, StorageError};

const VERSION: u32 = 1;
const HEADER_BYTES: usize = 24;
/// Larger checkpoints are read from their file when asked for.
const MAX_CACHED_BYTES: usize = 64 * 1024;
/// A file is shortened once it has this much more than it needs.
const MAX_SLACK_BYTES: u64 = 64 * 1024;

/// Orders the claims and saves of this process, which the folder's lock makes the only one.
pub(super) fn next_ticket() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

pub(super) struct CheckpointFiles {
    dir: PathBuf,
    /// Held during file work.
    state: Mutex<State>,
    /// The newest checkpoint or its absence, if that is known and small.
    cached: Mutex<Option<Option<Bytes>>>,
}

#[derive(Default)]
struct State {
    /// The ticket of the newest claim.
    epoch: u64,
    /// The ticket of the newest save.
    saved: u64,
    /// Numbers the stored checkpoints, and by its parity names the file.
    sequence: u64,
    retired: Option<StorageError>,
}

impl State {
    fn check_in_use(&self) -> Result<()> {
        self.retired.clone().map_or(Ok(()), Err)
    }
}

impl CheckpointFiles {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir, state: Mutex::default(), cached: Mutex::default() }
    }

    /// What [`Self::load`] would return, if that needs no file.
    pub(super) fn cached(&self) -> Option<Option<Bytes>> {
        self.cached.lock().clone()
    }

    pub(super) fn load(&self) -> Result<Option<Bytes>> {
        let state = self.state.lock();
        state.check_in_use()?;
        Ok(self.read_newest()?.map(|(_, content)| content))
    }

    pub(super) fn claim(&self, epoch: u64) -> Result<Option<Bytes>> {
        let mut state = self.state.lock();
        state.check_in_use()?;
        let (sequence, content) = self.read_newest()?.unzip();
        if let Some(sequence) = sequence {
            // A killed process may have left it unsynced, and the other file is overwritten next.
            let path = self.path(sequence);
            File::open(&path).and_then(|file| file.sync_data()).at(&path)?;
        }
        state.sequence = sequence.unwrap_or(0);
        state.epoch = state.epoch.max(epoch);
        Ok(content)
    }

    pub(super) fn save(&self, epoch: u64, ticket: u64, content: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        state.check_in_use()?;
        if epoch != state.epoch {
            return Err(StorageError::Fenced);
        }
        if ticket < state.saved {
            return Ok(());
        }
        let sequence = state.sequence + 1;
        write(&self.path(sequence), &header(sequence, content), content)?;
        (state.sequence, state.saved) = (sequence, ticket);
        self.remember(Some(content));
        Ok(())
    }

    pub(super) fn forget(&self) -> Result<()> {
        let state = self.state.lock();
        state.check_in_use()?;
        *self.cached.lock() = None;
        for path in [self.path(state.sequence + 1), self.path(state.sequence)] {
            files::if_present(fs::remove_file(&path)).at(&path)?;
        }
        files::sync_dir(&self.dir)
    }

    pub(super) fn retire(&self, reason: &StorageError) {
        self.state.lock().retired = Some(reason.clone());
    }

    fn path(&self, sequence: u64) -> PathBuf {
        self.dir.join(format!("checkpoint.{}", sequence % 2))
    }

    fn remember(&self, content: Option<&[u8]>) {
        let small = content.is_none_or(|content| content.len() <= MAX_CACHED_BYTES);
        *self.cached.lock() = small.then(|| content.map(Bytes::copy_from_slice));
    }

    fn read_newest(&self) -> Result<Option<(u64, Bytes)>> {
        let (mut whole, mut broken) = (Vec::new(), None);
        for path in [self.path(0), self.path(1)] {
            let Some(bytes) = files::if_present(fs::read(&path)).at(&path)? else { continue };
            match decode(&path, bytes.into())? {
                Some(checkpoint) => whole.push(checkpoint),
                None => broken = Some(files::damaged(&path, "the checkpoint fails its checksum")),
            }
        }
        let newest = whole.into_iter().max_by_key(|&(sequence, _)| sequence);
        match broken {
            Some(error) if newest.is_none() => return Err(error),
            Some(error) => tracing::warn!(%error, "using the partition's other checkpoint"),
            None => {}
        }
        self.remember(newest.as_ref().map(|(_, content)| &content[..]));
        Ok(newest)
    }
}

pub(super) fn header(sequence: u64, content: &[u8]) -> Vec<u8> {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    header.put_u32_le(VERSION);
    header.put_u64_le(sequence);
    header.put_u64_le(content.len() as u64);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header);
    hasher.update(content);
    header.put_u32_le(hasher.finalize());
    header
}

/// The sequence number and content, or `None` if the file is not whole.
pub(super) fn decode(path: &Path, file: Bytes) -> Result<Option<(u64, Bytes)>> {
    let Some((mut fields, rest)) = file.split_at_checked(HEADER_BYTES) else { return Ok(None) };
    files::check_version(path, fields.get_u32_le(), VERSION)?;
    let (sequence, len) = (fields.get_u64_le(), fields.get_u64_le());
    let content = usize::try_from(len).ok().and_then(|len| rest.get(..len));
    Ok(content
        .filter(|content| file.starts_with(&header(sequence, content)))
        .map(|content| (sequence, file.slice_ref(content))))
}

fn write(path: &Path, header: &[u8], content: &[u8]) -> Result<()> {
    let Some(mut file) = files::if_present(File::options().write(true).open(path)).at(path)? else {
        return files::replace(path, &[header, content]);
    };
    let needed = (header.len() + content.len()) as u64;
    let mut overwrite = || {
        file.write_all(header)?;
        file.write_all(content)?;
        if file.metadata()?.len() > needed + MAX_SLACK_BYTES {
            file.set_len(needed)?;
        }
        file.sync_data()
    };
    overwrite().at(path)
}
