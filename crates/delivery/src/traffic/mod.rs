//! Recent rates and errors of every Trigger, whichever replica delivers for it.
//!
//! Each dispatcher sums up its attempts every two seconds. With replicas the sums go to a log,
//! which a process reads only when it is asked. They are for people: losing some does no harm.

mod digest;
mod meter;
mod recent;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use switchyard_model::{LogSpec, Offset, Uid};
use switchyard_runtime::Throttle;
use switchyard_storage::{Result, Storage, StorageError};
use tokio::time::{Instant, MissedTickBehavior, timeout};

use self::digest::Digest;
pub(crate) use self::meter::Meter;
pub use self::recent::Rates;
use self::recent::{Recent, WINDOW};
use crate::clock::wall_time;

const PERIOD: Duration = Duration::from_secs(2);
const RETENTION: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 1 << 20;
/// How long a reader waits for the log, and how long what it has read serves the next.
const READ_DEADLINE: Duration = Duration::from_secs(2);
const FRESH_FOR: Duration = Duration::from_millis(500);
/// A reader that has been away takes at least this many digests, for the errors in them.
const LOOK_BACK: Offset = 64;

pub struct Traffic {
    storage: Arc<dyn Storage>,
    /// `None` where this process is the only one.
    log: Option<LogSpec>,
    recent: Mutex<Recent>,
    /// The next offset to read, and when the log was last read to its end.
    place: tokio::sync::Mutex<(Offset, Option<Instant>)>,
}

impl Traffic {
    pub fn new(storage: Arc<dyn Storage>, installation: &str, has_replicas: bool) -> Arc<Self> {
        let log = has_replicas.then(|| LogSpec {
            name: format!("{installation}.traffic"),
            partitions: 1,
            retention: Some(RETENTION),
            max_record_bytes: digest::MAX_BYTES,
            // Retention removes only closed segments.
            topic_config: [("segment.ms".into(), RETENTION.as_millis().to_string())].into(),
            ..LogSpec::default()
        });
        Arc::new(Self { storage, log, recent: Mutex::default(), place: Default::default() })
    }

    /// Tells of this process's attempts, for ever. An idle process writes nothing.
    pub async fn publish(self: Arc<Self>) {
        let (mut ticks, warnings) = (tokio::time::interval(PERIOD), Throttle::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let digests = Digest::split(wall_time(), meter::drain());
            let Some(log) = &self.log else {
                let mut recent = self.recent.lock();
                digests.into_iter().for_each(|digest| recent.add(digest));
                recent.forget(wall_time());
                continue;
            };
            if !digests.is_empty()
                && let Err(error) = self.append(log, &digests).await
                && warnings.allows()
            {
                tracing::warn!(%error, "the console's rates leave out this replica for now");
            }
        }
    }

    /// Only the Triggers that have done something in the last ten seconds.
    pub async fn rates(&self) -> HashMap<Uid, Rates> {
        self.refresh().await;
        self.recent.lock().rates(wall_time())
    }

    /// When each of a Trigger's recent errors was last seen, in milliseconds since the Unix epoch.
    pub async fn errors(&self, trigger: &str) -> Vec<(u64, String)> {
        self.refresh().await;
        self.recent.lock().errors(trigger)
    }

    async fn append(&self, log: &LogSpec, digests: &[Digest]) -> Result<()> {
        let records = || digests.iter().map(Digest::to_record).collect();
        match self.storage.append(&log.name, records()).await {
            Err(StorageError::NoSuchLog(_)) => {
                self.storage.ensure_log(log).await?;
                self.storage.append(&log.name, records()).await.map(drop)
            }
            stored => stored.map(drop),
        }
    }

    async fn refresh(&self) {
        let Some(log) = &self.log else { return };
        if let Ok(Err(error)) = timeout(READ_DEADLINE, self.read_on(&log.name)).await {
            tracing::debug!(%error, "cannot read the replicas' rates");
        }
        self.recent.lock().forget(wall_time());
    }

    async fn read_on(&self, log: &str) -> Result<()> {
        let mut place = self.place.lock().await;
        let (next, read_at) = &mut *place;
        if read_at.is_some_and(|at| at.elapsed() < FRESH_FOR) {
            return Ok(());
        }
        let end = self.storage.bounds(log).await?.first().map_or(0, |bounds| bounds.end);
        if *next > end {
            // The log was made anew.
            *next = 0;
        }
        if end - *next > LOOK_BACK {
            let in_window =
                self.storage.offsets_at(log, wall_time().saturating_sub(WINDOW)).await?;
            *next = in_window.into_iter().fold(end - LOOK_BACK, Offset::min).max(*next);
        }
        while *next < end {
            let batch = self.storage.read(log, 0, *next, READ_BYTES).await?;
            *next = if batch.next > *next { batch.next } else { end };
            let mut recent = self.recent.lock();
            batch.records.iter().filter_map(Digest::of).for_each(|digest| recent.add(digest));
        }
        *read_at = Some(Instant::now());
        Ok(())
    }
}
