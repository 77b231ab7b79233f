//! A Broker's events as they are stored. Nothing is queued for the reader: it is served from the
//! log, and jumps to the end if it falls behind.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use switchyard_control::{Allowance, ApiError};
use switchyard_model::{BrokerRoute, Offset, may_be_same_log};
use switchyard_runtime::off_thread;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::event_view::{DEFAULT_MAX_DATA, EventView};
use super::filter::Filter;
use super::lines::Lines;
use super::reading::{MAX_NEWEST, Reader, Stored, reading_events};
use crate::request::{at_most, parameters, refuse};

const POLL: Duration = Duration::from_millis(250);
/// After each read, which bounds what one tail can cost.
const REST: Duration = Duration::from_millis(10);
/// How long the reader has for what one poll found.
const MAX_DELAY: Duration = Duration::from_secs(5);
/// Events are put in order of time within this many bytes.
const SORTED_BYTES: usize = 1 << 20;
const HEARTBEAT: Duration = Duration::from_secs(5);
const REVIEW_EVERY: Duration = Duration::from_secs(30);
/// The token is checked only at the start.
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long one tail's filters run before another's have their turn.
const FILTER_SLICE: Duration = Duration::from_millis(20);

static TAILS: Allowance = Allowance::new("tails", 8, 32);
/// The filters of all tails together get one core at most.
static FILTERING: Semaphore = Semaphore::const_new(1);

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Wanted {
    filters: String,
    last: usize,
    max_data: usize,
}

impl Default for Wanted {
    fn default() -> Self {
        Self { filters: String::new(), last: 0, max_data: DEFAULT_MAX_DATA }
    }
}

struct Tail {
    reader: Reader,
    filter: Arc<Filter>,
    max_data: usize,
    lines: Lines,
}

pub(super) async fn tail(reader: Reader, uri: Uri) -> Result<Response, ApiError> {
    let Wanted { filters, last, max_data } = parameters(&uri)?;
    at_most("last", last, MAX_NEWEST)?;
    let held = reader.rights.hold(&TAILS, 1)?;
    let (filter, held) = off_thread(move || (Filter::compile(&filters), held)).await;
    let filter = Arc::new(filter?);
    let bounds = reader.log().bounds().await?;
    Ok(Lines::answer(held, |lines| Tail { reader, filter, max_data, lines }.run(bounds, last)))
}

impl Tail {
    async fn run(self, bounds: Vec<Range<Offset>>, last: usize) -> Result<(), ApiError> {
        let (began, mut was_ready) = (Instant::now(), false);
        self.lines.send("start", json!({"partitions": bounds.len()})).await;
        let newest = self.reader.log().newest(&bounds, last).await?;
        let mut missed = self.show(newest, Instant::now() + MAX_DELAY).await?;
        let mut unread: Vec<_> = bounds.iter().map(|it| it.end..it.end).collect();
        let (mut heartbeat, mut reviewed) = (began, began);
        while began.elapsed() < LIFETIME {
            let is_ready = self.reader.admin.ready.load(Ordering::Relaxed);
            if std::mem::replace(&mut was_ready, is_ready) && !is_ready {
                return Err(ended("the server is shutting down"));
            }
            if reviewed.elapsed() >= REVIEW_EVERY {
                let BrokerRoute { namespace, name, .. } = &*self.reader.broker;
                self.reader.rights.require(reading_events(namespace, name)).await?;
                reviewed = Instant::now();
            }
            self.poll(&mut unread).await?;
            if missed > 0 {
                missed += pass_over(&mut unread);
                self.lines.send("missed", json!({"records": missed})).await;
            }
            missed = self.pass_on(&mut unread).await?;
            if heartbeat.elapsed() >= HEARTBEAT {
                self.lines.send("idle", json!({})).await;
                heartbeat = Instant::now();
            }
            sleep(POLL).await;
        }
        Err(ended("a tail lasts an hour at most; start another"))
    }

    /// Extends `unread` to the log's end.
    async fn poll(&self, unread: &mut Vec<Range<Offset>>) -> Result<(), ApiError> {
        let Reader { admin, broker, .. } = &self.reader;
        let table = admin.routes.current();
        let current = table.brokers().get(&broker.uid);
        if current.is_none_or(|it| !may_be_same_log(&it.incarnation, &broker.incarnation)) {
            return Err(ended("the Broker or its log was deleted"));
        }
        let bounds = self.reader.log().bounds().await?;
        unread.resize(bounds.len(), 0..0);
        for (unread, bounds) in unread.iter_mut().zip(bounds) {
            unread.end = bounds.end.max(unread.end);
        }
        Ok(())
    }

    /// Empties `unread`, and returns how many of its records came too late to be shown.
    async fn pass_on(&self, unread: &mut [Range<Offset>]) -> Result<u64, ApiError> {
        let deadline = Instant::now() + MAX_DELAY;
        let (mut missed, mut events, mut bytes) = (0, Vec::new(), 0);
        while Instant::now() < deadline && unread.iter().any(|it| !it.is_empty()) {
            for (partition, unread) in (0..).zip(&mut *unread) {
                if unread.is_empty() || Instant::now() >= deadline {
                    continue;
                }
                let (taken, gone) = self.reader.log().take(partition, unread).await?;
                missed += gone;
                bytes += taken.iter().map(|stored| stored.event.size()).sum::<usize>();
                events.extend(taken);
                if bytes >= SORTED_BYTES {
                    missed += self.show(std::mem::take(&mut events), deadline).await?;
                    bytes = 0;
                }
                sleep(REST).await;
            }
        }
        // Slow storage is not the reader's fault, so what was read has time of its own.
        missed += self.show(events, Instant::now() + MAX_DELAY).await?;
        Ok(missed + pass_over(unread))
    }

    /// Returns how many of the events were left at the deadline.
    async fn show(&self, mut events: Vec<Stored>, deadline: Instant) -> Result<u64, ApiError> {
        events.sort_by_key(Stored::order);
        let (mut events, mut missed) = (events.into_iter(), 0);
        while events.len() > 0 && Instant::now() < deadline {
            let (filter, max_data) = (self.filter.clone(), self.max_data);
            let turn = FILTERING.acquire().await;
            let (rest, passed) = off_thread(move || {
                let (_turn, mut passed, began) = (turn, Vec::new(), Instant::now());
                while began.elapsed() < FILTER_SLICE
                    && let Some(stored) = events.next()
                {
                    passed.extend(filter.passes(&stored).then(|| EventView::of(&stored, max_data)));
                }
                (events, passed)
            })
            .await;
            events = rest;
            for shown in passed {
                match Instant::now() < deadline {
                    true => self.lines.send("event", shown).await,
                    false => missed += 1,
                }
            }
        }
        Ok(missed + events.len() as u64)
    }
}

/// Empties `unread`, and returns how many records that was.
fn pass_over(unread: &mut [Range<Offset>]) -> u64 {
    unread.iter_mut().map(|it| it.end - std::mem::replace(&mut it.start, it.end)).sum()
}

fn ended(why: &str) -> ApiError {
    refuse(StatusCode::GONE, why)
}
