//! A log's settings, as its `log.json` holds them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use switchyard_model::LogSpec;

use super::files::{self, AtPath};
use super::frame::MAX_RECORD_BYTES;
use crate::{MAX_LOG_NAME, Result, StorageError, is_log_name};

/// Covers this file and the log's segments.
const VERSION: u32 = 1;
const FILE_NAME: &str = "log.json";
const MAX_PARTITIONS: u32 = 10_000;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Settings {
    version: u32,
    pub incarnation: String,
    pub partitions: u32,
    retention_ms: Option<u64>,
    pub max_record_bytes: usize,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// Settings with a checksum, since a changed digit could expire records or hide a partition.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    settings: Settings,
    checksum: u32,
}

impl Settings {
    /// What `spec` asks of a log that now has the `current` settings, if it exists.
    pub(super) fn wanted(spec: &LogSpec, current: Option<&Self>) -> Result<Self> {
        let invalid = |problem| Err(StorageError::Invalid(format!("log {}: {problem}", spec.name)));
        if !(1..=MAX_PARTITIONS).contains(&spec.partitions) {
            return invalid(format!("partitions must be from 1 to {MAX_PARTITIONS}"));
        }
        if spec.max_record_bytes > MAX_RECORD_BYTES {
            return invalid(format!("a record can be at most {MAX_RECORD_BYTES} bytes"));
        }
        if let Some(current) = current.filter(|current| current.partitions > spec.partitions) {
            return invalid(format!(
                "it has {} partitions, which cannot be reduced to {}",
                current.partitions, spec.partitions
            ));
        }
        let millis = |retention: Duration| u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
        Ok(Self {
            version: VERSION,
            incarnation: current
                .map_or_else(|| uuid::Uuid::new_v4().to_string(), |log| log.incarnation.clone()),
            partitions: spec.partitions,
            retention_ms: spec.retention.map(millis),
            max_record_bytes: spec.max_record_bytes,
        })
    }

    pub(super) fn retention(&self) -> Option<Duration> {
        self.retention_ms.map(Duration::from_millis)
    }

    pub(super) fn load(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let malformed = |error| files::damaged(&path, error);
        let json = files::if_present(fs::read(&path)).at(&path)?;
        let json = json.ok_or_else(|| files::damaged(&path, "the file is missing"))?;
        let Versioned { version } = serde_json::from_slice(&json).map_err(malformed)?;
        files::check_version(&path, version, VERSION)?;
        let Stored { settings, checksum } = serde_json::from_slice(&json).map_err(malformed)?;
        if checksum != settings.checksum() {
            return Err(files::damaged(&path, "the settings fail their checksum"));
        }
        Ok(settings)
    }

    /// Stores the settings, after making a folder for each partition that they name.
    pub(super) fn store(&self, dir: &Path) -> Result<()> {
        for partition in (0..self.partitions).map(|number| dir.join(number.to_string())) {
            fs::create_dir_all(&partition).at(&partition)?;
        }
        files::sync_dir(dir)?;
        let path = dir.join(FILE_NAME);
        let stored = Stored { settings: self.clone(), checksum: self.checksum() };
        let json = serde_json::to_vec(&stored).map_err(std::io::Error::from).at(&path)?;
        files::replace(&path, &[&json, b"\n"])
    }

    fn checksum(&self) -> u32 {
        let Self { version, incarnation, partitions, retention_ms, max_record_bytes } = self;
        let retention = retention_ms.map_or("null".to_owned(), |millis| millis.to_string());
        let text = format!("{version} {incarnation} {partitions} {retention} {max_record_bytes}");
        crc32fast::hash(text.as_bytes())
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    if !is_log_name(name) {
        return Err(StorageError::Invalid(format!(
            "{name:?} is not a log name: use 1 to {MAX_LOG_NAME} of A-Z, a-z, 0-9, '.', '_' and '-'"
        )));
    }
    Ok(())
}
