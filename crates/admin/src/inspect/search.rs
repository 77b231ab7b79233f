//! Finding a stored event by its id. Ids have no index, so the log is read, newest stretch first.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use axum::response::Response;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use switchyard_control::{Allowance, ApiError, Held};
use switchyard_model::{ADDRESSEE_NOTE, Offset};
use tokio::time::Instant;

use super::lines::Lines;
use super::reading::{Reader, Stored};
use super::status;
use crate::request::{bad_request, parameters, unavailable};
use crate::time::offsets_between;

/// Records of each partition. Stretches grow, since reading on is cheaper than seeking.
const FIRST_STRETCH: u64 = 1_000;
const LONGEST_STRETCH: u64 = 64_000;
const MAX_TIME: Duration = Duration::from_secs(120);
const MAX_FOUND: usize = 20;
const PROGRESS_EVERY: Duration = Duration::from_millis(500);

static SEARCHES: Allowance = Allowance::new("searches for an event", 2, 4);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    id: String,
    source: Option<String>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// Whether to go on to older stretches after one that holds the event.
    #[serde(default)]
    all: bool,
}

struct Search {
    reader: Reader,
    wanted: Wanted,
    held: Arc<Held>,
    lines: Lines,
    began: Instant,
    reported: Instant,
    total: u64,
    searched: u64,
    found: usize,
    /// A redriven copy tells of one Trigger only, so the search goes on past it.
    has_original: bool,
}

pub(super) async fn search(reader: Reader, uri: Uri) -> Result<Response, ApiError> {
    let wanted: Wanted = parameters(&uri)?;
    if wanted.id.is_empty() {
        return Err(bad_request("id is empty"));
    }
    if wanted.since.zip(wanted.until).is_some_and(|(since, until)| since > until) {
        return Err(bad_request("since is later than until"));
    }
    let held = Arc::new(reader.rights.hold(&SEARCHES, 1)?);
    let (log, period) = (reader.log(), (wanted.since, wanted.until));
    let unread = offsets_between(log.storage, log.name, &log.bounds().await?, period).await;
    let unread = unread.map_err(unavailable)?;
    let total = unread.iter().map(|it| it.end - it.start).sum();
    let search = |held, lines| Search {
        reader,
        wanted,
        held,
        lines,
        began: Instant::now(),
        reported: Instant::now(),
        total,
        searched: 0,
        found: 0,
        has_original: false,
    };
    Ok(Lines::answer(held.clone(), |lines| search(held, lines).run(unread)))
}

impl Search {
    async fn run(mut self, mut unread: Vec<Range<Offset>>) -> Result<(), ApiError> {
        let mut length = FIRST_STRETCH;
        while self.searched < self.total
            && self.limit_reached().is_none()
            && (!self.has_original || self.wanted.all)
        {
            for (partition, unread) in (0..).zip(&mut unread) {
                let stretch = unread.end.saturating_sub(length).max(unread.start)..unread.end;
                unread.end = stretch.start.min(unread.end);
                self.scan(partition, stretch).await?;
            }
            length = LONGEST_STRETCH.min(length * 4);
        }
        let Self { searched, total, found, .. } = self;
        let done = json!({
            "searched": searched, "total": total, "found": found,
            "complete": searched >= total, "message": self.limit_reached(),
        });
        self.lines.send("done", done).await;
        Ok(())
    }

    async fn scan(&mut self, partition: u32, mut stretch: Range<Offset>) -> Result<(), ApiError> {
        while !stretch.is_empty() && self.limit_reached().is_none() {
            let from = stretch.start;
            let (mut events, _) = self.reader.log().take(partition, &mut stretch).await?;
            self.searched += stretch.start - from;
            events.retain(|stored| self.wanted.is(stored));
            for stored in events.into_iter().rev().take(MAX_FOUND - self.found) {
                self.has_original |= stored.event.note(ADDRESSEE_NOTE).is_none();
                let found = status::of(&self.reader, stored, self.held.clone()).await?;
                self.lines.send("event", found).await;
                self.found += 1;
            }
            if self.reported.elapsed() >= PROGRESS_EVERY {
                let progress = json!({"searched": self.searched, "total": self.total});
                self.lines.send("progress", progress).await;
                self.reported = Instant::now();
            }
        }
        Ok(())
    }

    fn limit_reached(&self) -> Option<String> {
        if self.found >= MAX_FOUND {
            return Some(format!("a search ends at {MAX_FOUND} events"));
        }
        let is_late = self.began.elapsed() >= MAX_TIME;
        is_late.then(|| format!("a search ends after {} s", MAX_TIME.as_secs()))
    }
}

impl Wanted {
    fn is(&self, Stored { event, .. }: &Stored) -> bool {
        event.attribute("id") == Some(&self.id)
            && self.source.as_deref().is_none_or(|it| event.attribute("source") == Some(it))
    }
}
