//! The dead-letter store: a second log per Broker, for events that nothing else would take.
//!
//! The log has one partition and is only ever appended to. A *mark* in it says that earlier
//! letters were redriven or purged, so every process that reads it arrives at the same `index`.

mod index;
mod invalid_record;
mod job;
mod letter;
mod mark;
mod queue;
mod selection;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use switchyard_model::Offset;
use switchyard_storage::{Result, Storage};
use tokio::time::Instant;

pub use self::job::{Estimate, Operation, Owner, job};
pub(crate) use self::letter::store;
pub use self::letter::{DeadLetter, NewLetter, store_or_locate};
pub use self::mark::{Job, JobState, Remedy};
pub use self::queue::Queue;
pub use self::selection::Selection;
pub use self::walk::READ_TURNS;
use self::walk::{Store, Walk};

/// A listing stops early once its events come to this many bytes.
const MAX_LISTING_BYTES: usize = 16 * 1024 * 1024;
/// A listing or a dry run searches for this long, and then answers with what it has.
const SEARCH_TIME: Duration = Duration::from_secs(10);
const COUNTS_AGE: Duration = Duration::from_secs(2);

/// A Trigger's namespace and name. Letters go by these, so that they outlive the Trigger.
pub type TriggerName = (String, String);

#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    pub limit: usize,
    /// From the page before.
    pub resume: Option<Offset>,
    pub newest_first: bool,
}

#[derive(Debug, Serialize)]
pub struct Page {
    pub items: Vec<DeadLetter>,
    /// All the letters of the selection's Trigger, or of the store.
    pub total: u64,
    #[serde(rename = "continue")]
    pub resume: Option<Offset>,
}

/// How many letters each Trigger has. Only what is new since the last call is read, also if that
/// call was cancelled.
pub async fn counts(storage: &Arc<dyn Storage>, log: &str) -> Result<BTreeMap<TriggerName, u64>> {
    Ok(Store::new(&**storage, log).index_within(COUNTS_AGE).await?.counts())
}

/// One page of the letters that have been neither redriven nor purged.
pub async fn list(
    storage: &dyn Storage,
    log: &str,
    selection: &Selection,
    paging: Paging,
) -> Result<Page> {
    let store = Store::new(storage, log);
    let mut walk = Walk::begin(store, selection).await?;
    if let Some(offset) = paging.resume {
        walk.resume_at(offset, paging.newest_first);
    }
    let mut page = Page { items: Vec::new(), total: walk.total, resume: None };
    let (deadline, mut bytes) = (Instant::now() + SEARCH_TIME, 0);
    while let Some(letters) =
        if paging.newest_first { walk.newest().await? } else { walk.oldest().await? }
    {
        for letter in letters {
            if page.items.len() >= paging.limit || bytes >= MAX_LISTING_BYTES {
                return Ok(Page { resume: Some(letter.offset), ..page });
            }
            bytes += letter.event.size();
            let queued = store.index_within(Duration::MAX).await?.is_queued(letter.offset);
            page.items.extend(letter.shown(queued));
        }
        if Instant::now() >= deadline {
            return Ok(Page { resume: walk.position(paging.newest_first), ..page });
        }
    }
    Ok(page)
}
