//! The thread that moves fetched records into their partitions' buffers. It waits for no reader.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::buffer::{FetchState, RecordStamp};
use super::replacement::Replacement;
use super::{Decode, Slot};
use crate::client::config::MAX_ABANDONED_TOPICS;
use crate::client::ffi::{Content, Fetcher};
use crate::client::settings::ClientSettings;
use crate::client::threads::DropOffThread;

/// Bytes in all buffers together. Above it, the fullest one that is not being read is emptied.
const TOTAL_BYTES: usize = 24 * 1024 * 1024;
/// Records moved before readers are woken and their requests looked at.
const BURST: usize = 512;
const TICK: Duration = Duration::from_millis(250);
/// The tick while a started partition has no known leader.
const HURRIED_TICK: Duration = Duration::from_millis(50);

pub(super) struct FetchLoop<T> {
    fetcher: Fetcher,
    replacement: Replacement,
    decode: Decode<T>,
    buffered: Arc<AtomicUsize>,
    slots: HashMap<String, HashMap<u32, Arc<Slot<T>>>>,
    /// Started, and not yet seen to have a leader.
    leaderless: Vec<Arc<Slot<T>>>,
}

impl<T> FetchLoop<T> {
    pub(super) fn new(
        fetcher: Fetcher,
        settings: ClientSettings,
        decode: Decode<T>,
        buffered: Arc<AtomicUsize>,
    ) -> Self {
        let replacement = Replacement::new(settings);
        Self {
            fetcher,
            replacement,
            decode,
            buffered,
            slots: HashMap::new(),
            leaderless: Vec::new(),
        }
    }

    pub(super) fn run(mut self, changes: &Receiver<Arc<Slot<T>>>, closing: &CancellationToken) {
        let mut last_tick = Instant::now();
        while !closing.is_cancelled() {
            loop {
                match changes.try_recv() {
                    Ok(slot) => self.apply_state(&slot),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            let tick = if self.leaderless.is_empty() { TICK } else { HURRIED_TICK };
            for slot in self.move_burst(tick) {
                self.apply_state(&slot);
                slot.news.notify_one();
            }
            self.keep_to_budget();
            if last_tick.elapsed() >= tick {
                self.fetcher.serve_events();
                self.shed_abandoned_topics();
                self.find_leaders();
                last_tick = Instant::now();
            }
        }
    }

    /// Returns the slots that have news.
    fn move_burst(&self, mut wait: Duration) -> Vec<Arc<Slot<T>>> {
        let mut touched: Vec<Arc<Slot<T>>> = Vec::new();
        for _ in 0..BURST {
            let Some(fetched) = self.fetcher.poll(std::mem::take(&mut wait)) else { break };
            let (topic, partition) = fetched.partition();
            if !touched.last().is_some_and(|s| s.partition == partition && s.topic == topic) {
                let Some(slot) = self.slot(topic, partition) else { continue };
                touched.push(slot.clone());
            }
            let Some(slot) = touched.last() else { continue };
            match fetched.content() {
                Content::Message(message) => {
                    let (item, size) = (self.decode)(&message);
                    let (offset, epoch) = (message.offset(), message.epoch());
                    let stamp = RecordStamp { offset, epoch, timestamp: message.timestamp() };
                    slot.buffer.lock().push(stamp, size, item);
                }
                Content::End(end) => slot.buffer.lock().reach(end),
                Content::Failed(code) => slot.buffer.lock().fail(code),
            }
        }
        touched
    }

    /// Makes the consumer do what the slot's state says.
    fn apply_state(&mut self, slot: &Arc<Slot<T>>) {
        let (topic, partition) = (slot.topic.as_str(), slot.partition);
        let current = self.slot(topic, partition).map(|current| current.number);
        if current == Some(slot.number) && slot.buffer.lock().state == FetchState::Running {
            return;
        }
        if current > Some(slot.number) {
            return supersede(slot);
        }
        let slots = self.slots.entry(topic.to_owned()).or_default();
        if let Some(earlier) = slots.insert(partition, slot.clone())
            && earlier.number != slot.number
        {
            supersede(&earlier);
        }
        let mut buffer = slot.buffer.lock();
        let (state, next) = (buffer.state, buffer.next);
        if state == FetchState::Wanted {
            buffer.state = FetchState::Running;
        }
        drop(buffer);
        match state {
            FetchState::Wanted => self.start(slot, next),
            FetchState::Closed => self.remove(topic, partition),
            FetchState::Running | FetchState::Stopped | FetchState::Failed(_) => {
                self.fetcher.stop(topic, partition)
            }
        }
    }

    fn start(&mut self, slot: &Arc<Slot<T>>, offset: u64) {
        match self.fetcher.start(&slot.topic, slot.partition, offset) {
            Ok(()) if self.fetcher.knows_leader(&slot.topic, slot.partition) => {}
            Ok(()) => self.leaderless.push(slot.clone()),
            Err(code) => {
                slot.buffer.lock().fail(code);
                slot.news.notify_one();
            }
        }
    }

    fn remove(&mut self, topic: &str, partition: u32) {
        self.fetcher.stop(topic, partition);
        let Some(slots) = self.slots.get_mut(topic) else { return };
        slots.remove(&partition);
        if slots.is_empty() {
            self.slots.remove(topic);
        }
    }

    /// Goes on with a new client, each partition from where its buffer ends.
    fn shed_abandoned_topics(&mut self) {
        self.replacement.expire();
        if self.fetcher.known_topics() < self.slots.len() + MAX_ABANDONED_TOPICS {
            return;
        }
        let Some(fresh) = self.replacement.take() else { return };
        drop(DropOffThread::new(self.fetcher.replace(fresh)));
        tracing::debug!("replaced a Kafka consumer, to be rid of topics that are out of use");
        self.leaderless.clear();
        for slot in Vec::from_iter(self.slots.values().flat_map(HashMap::values).cloned()) {
            let buffer = slot.buffer.lock();
            let (state, next) = (buffer.state, buffer.next);
            drop(buffer);
            if state == FetchState::Running {
                self.start(&slot, next);
            }
        }
    }

    fn keep_to_budget(&mut self) {
        while self.buffered.load(Relaxed) > TOTAL_BYTES {
            // Buffers that a reader waits for go last, since it is about to take them.
            let rank = |slot: &&Arc<Slot<T>>| {
                let buffer = slot.buffer.lock();
                (buffer.bytes > 0, !buffer.awaited, buffer.bytes)
            };
            let slots = self.slots.values().flat_map(HashMap::values);
            let Some(slot) = slots.max_by_key(rank).cloned() else { return };
            let mut buffer = slot.buffer.lock();
            // One record may exceed the budget, and must still get through.
            if buffer.bytes == 0 || (buffer.awaited && buffer.bytes > TOTAL_BYTES / 2) {
                return;
            }
            buffer.evict();
            drop(buffer);
            self.apply_state(&slot);
            slot.news.notify_one();
        }
    }

    /// librdkafka would not notice a partition added to a topic it knows for up to a minute.
    fn find_leaders(&mut self) {
        let fetcher = &self.fetcher;
        self.leaderless.retain(|slot| {
            let running = slot.buffer.lock().state == FetchState::Running;
            running && !fetcher.knows_leader(&slot.topic, slot.partition)
        });
        // One topic a tick, since the question waits its turn behind a fetch.
        if let Some(topic) = self.leaderless.first().map(|slot| slot.topic.clone()) {
            fetcher.refresh_leaders(Some(&topic));
            self.leaderless.retain(|slot| slot.topic != topic);
        }
    }

    fn slot(&self, topic: &str, partition: u32) -> Option<&Arc<Slot<T>>> {
        self.slots.get(topic)?.get(&partition)
    }
}

fn supersede<T>(slot: &Slot<T>) {
    slot.buffer.lock().close();
    slot.news.notify_one();
}
