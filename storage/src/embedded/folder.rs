//! The data folder: its lock and its format version.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::files::{self, AtPath};
use crate::{Result, StorageError};

const VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "switchyard-embedded ";
/// A process that was just killed may take a moment to let go of the lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Creates the folder if needed and takes it for this process, until the file is dropped.
pub(super) fn acquire(dir: &Path) -> Result<File> {
    files::create_dir(dir)?;
    let lock = lock(dir)?;
    check_format(&dir.join("format"))?;
    Ok(lock)
}

fn lock(dir: &Path) -> Result<File> {
    let path = dir.join("lock");
    let file = File::options().create(true).append(true).open(&path).at(&path)?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).at(&path),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                let problem = format!("{} is in use by another process", dir.display());
                return Err(StorageError::Unavailable(problem));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
        }
    }
}

fn check_format(path: &Path) -> Result<()> {
    let Some(text) = files::if_present(fs::read(path)).at(path)? else {
        return files::replace(path, &[format!("{FORMAT_PREFIX}{VERSION}\n").as_bytes()]);
    };
    let found = String::from_utf8_lossy(&text)
        .strip_prefix(FORMAT_PREFIX)
        .and_then(|version| version.trim().parse().ok())
        .ok_or_else(|| files::damaged(path, "not the format file of a Switchyard data folder"))?;
    files::check_version(path, found, VERSION)
}
