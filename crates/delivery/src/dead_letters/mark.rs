//! The records of a dead-letter store that are not letters. They are stored as JSON: add fields
//! with defaults, and never rename one.

use serde::{Deserialize, Serialize};
use switchyard_event::EventBuilder;
use switchyard_model::{NewRecord, Offset, Record};
use switchyard_storage::{Result, StorageError};

const FORMAT_VERSION: &str = "1";
const VERSION_NOTE: &str = "dead-letter-mark";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) step: Step,
    /// Of letters.
    pub(super) offsets: Vec<Offset>,
    /// How far its writer has come, with this step.
    pub(super) job: Option<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    /// Asks for the letters. The first in the log has them, for a few seconds.
    Claim,
    /// Hands them to their source, which removes them once they are settled.
    Queue,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Remedy {
    Redrive,
    Purge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Done,
    Failed,
    /// Its process has not been heard from. What it had not done is still listed.
    Interrupted,
}

/// One redrive or purge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub action: Remedy,
    pub state: JobState,
    /// The letters to examine, whether or not they pass the filters.
    pub total: u64,
    pub examined: u64,
    pub done: u64,
    /// Those that pass but cannot be redriven, and so stay.
    pub left: u64,
    pub error: Option<String>,
}

impl Mark {
    /// A mark is a CloudEvent, like every record of a log.
    pub(super) fn encode(&self) -> Result<NewRecord> {
        let data = serde_json::to_vec(self).map_err(|it| StorageError::Invalid(it.to_string()))?;
        let event = EventBuilder::default()
            .attribute("specversion", "1.0")
            .attribute("id", &uuid::Uuid::new_v4().to_string())
            .attribute("source", "switchyard")
            .attribute("type", "dev.switchyard.deadletters.mark")
            .attribute("datacontenttype", "application/json")
            .note(VERSION_NOTE, FORMAT_VERSION)
            .data(Some(data.into()))
            .build();
        Ok(NewRecord { key: None, event })
    }

    /// `None` for a record that is no mark.
    pub(super) fn decode(record: &Record) -> Result<Option<Self>> {
        let Ok(event) = &record.event else { return Ok(None) };
        let damaged = |why: String| {
            StorageError::Damaged(format!(
                "the dead-letter mark at offset {}: {why}",
                record.offset
            ))
        };
        match event.note(VERSION_NOTE) {
            None => Ok(None),
            Some(FORMAT_VERSION) => serde_json::from_slice(event.data().map_or(&[], |it| it))
                .map_err(|error| damaged(error.to_string())),
            Some(version) => {
                Err(damaged(format!("version {version:?} is newer than this program")))
            }
        }
    }
}
