//! One Trigger's way through one partition. A lane exists only while it differs from the head.

use std::sync::Arc;
use std::time::Duration;

use switchyard_filter::Subject;
use switchyard_routing::{Delivery, Revision};
use switchyard_storage::Offset;

use super::cursor::{Cursor, Entry};
use super::page::{Page, Prepared};
use super::{Leg, Outcome, Unread, backoff};
use crate::budget::{Parcel, Room};
use crate::checkpoint::SavedLane;
use crate::clock::{Millis, millis};
use crate::failure::Failure;

/// An event that waits longer than this is dropped from memory and read again.
const LONGEST_LOADED_WAIT: Millis = 1_000;
/// The pause after an attempt that failed through our own fault.
const POSTPONEMENT: Millis = 1_000;

#[derive(Default)]
pub(super) struct Lane {
    pub(super) cursor: Cursor,
    pub(super) unread: Unread,
    /// Retries and the backlog take turns at catch-up reads, so that neither starves the other.
    backlog_reads_next: bool,
    /// The cost of the event that last did not fit. Reading again is futile until it would.
    turned_away: usize,
    /// Whether that was a retry, for which fresh events must then make way.
    retry_turned_away: bool,
}

impl Lane {
    pub(super) fn restore(saved: SavedLane) -> Self {
        Self { cursor: Cursor::restore(saved.entries), unread: saved.unread, ..Self::default() }
    }

    pub(super) fn save(&self) -> SavedLane {
        SavedLane { unread: self.unread.clone(), entries: self.cursor.save() }
    }

    pub(super) fn is_at_head(&self) -> bool {
        self.cursor.is_empty() && self.unread.first().is_none()
    }

    pub(super) fn needs_reading(&self) -> bool {
        self.cursor.first_unloaded().is_some() || self.unread.first().is_some()
    }

    /// Takes a matching event from the head, or falls behind.
    pub(super) fn offer(&mut self, parcel: &Arc<Parcel>, room: Room) {
        if self.unread.is_behind() {
            return;
        }
        // Fresh events would otherwise keep the lane too full ever to read what it owes.
        let crowds_out_reads = self.needs_reading() && !self.is_half_empty(room);
        if crowds_out_reads || !self.admit(parcel, room) {
            self.unread.fall_behind(parcel.candidate.offset);
        }
    }

    /// Where the lane would have a catch-up read start, if it has room for one now.
    pub(super) fn next_read(&self, room: Room) -> Option<Offset> {
        if !self.is_half_empty(room) || !self.has_room_for(self.turned_away.max(1), room) {
            return None;
        }
        let retries = self.cursor.first_unloaded();
        let backlog = self.unread.first().filter(|_| self.takes_more(room)).map(|first| first.from);
        if self.backlog_reads_next { backlog.or(retries) } else { retries.or(backlog) }
    }

    /// Gives back memory if the lane's share has shrunk to well below what it holds.
    pub(super) fn shed(&mut self, room: Room) {
        if self.cursor.usage().loaded / 2 > room.limit.loaded {
            self.cursor.shed(room.limit.loaded);
        }
    }

    /// Applies a changed delivery to the waits that the old one set.
    pub(super) fn reschedule(&mut self, delivery: &Delivery, moved: bool, now: Millis) {
        self.cursor.hasten(|entry| match moved {
            true => 0,
            false => {
                let wait = backoff::wait(&delivery.retry, entry.attempts, Some(Duration::MAX));
                now.saturating_add(millis(wait))
            }
        });
    }

    pub(super) fn took_read_turn(&mut self) {
        self.backlog_reads_next = !self.backlog_reads_next;
    }

    /// Gives up on all before `offset`, which the log no longer holds. Returns how much that was.
    pub(super) fn skip_to(&mut self, offset: Offset, head: Offset) -> u64 {
        let lost = self.cursor.parked(0..offset);
        for &(offset, _) in &lost {
            self.cursor.remove(offset);
        }
        lost.len() as u64 + self.unread.advance(offset, head)
    }

    /// Loads the parked events on the page that are due soon. Returns how many are gone from it.
    pub(super) fn reload(&mut self, page: &Page, room: Room, now: Millis) -> u64 {
        let mut lost = 0;
        for (offset, due) in self.cursor.parked(page.offsets.clone()) {
            if due > now + LONGEST_LOADED_WAIT || (due > now && !self.is_half_empty(room)) {
                continue;
            }
            match page.event(offset) {
                Some(parcel) if due > now && !self.has_room_for(parcel.cost(), room) => {}
                Some(parcel) => {
                    self.retry_turned_away = !self.fits(parcel, room);
                    if self.retry_turned_away {
                        break;
                    }
                    self.cursor.requeue(offset, |entry| entry.parcel = Some(parcel.hold()));
                }
                None => lost += u64::from(self.cursor.remove(offset).is_some()),
            }
        }
        lost
    }

    /// Takes the unread events on the page that `selects` matches, while there is room.
    pub(super) fn catch_up(
        &mut self,
        page: &Page,
        head: Offset,
        room: Room,
        selects: impl Fn(&Subject, Revision) -> bool,
    ) {
        while let Some(stretch) = self.unread.first()
            && page.offsets.contains(&stretch.from)
        {
            let end = stretch.to.unwrap_or(head).min(page.offsets.end);
            for Prepared { subject, parcel } in page.events(stretch.from..end) {
                let candidate = &*parcel.candidate;
                let owed = selects(subject, Revision::MAX)
                    && !stretch.taken_as_of.is_some_and(|as_of| selects(subject, as_of))
                    && !self.cursor.contains(candidate.offset);
                if owed && !self.admit(parcel, room) {
                    self.unread.advance(candidate.offset, head);
                    return;
                }
            }
            self.unread.advance(end, head);
        }
    }

    /// Settles an attempt, or schedules what follows it.
    pub(super) fn conclude(
        &mut self,
        offset: Offset,
        outcome: Outcome,
        delivery: Option<&Delivery>,
        room: Room,
        now: Millis,
    ) {
        let Some(mut entry) = self.cursor.remove(offset) else { return };
        let wait = match (outcome, delivery) {
            (Outcome::Settled, _) => return,
            (Outcome::Postponed, _) | (_, None) => POSTPONEMENT,
            (Outcome::Failed { failure, retryable, retry_after }, Some(delivery)) => {
                entry.attempts = entry.attempts.saturating_add(1);
                if retryable && entry.attempts <= delivery.retry.retries {
                    millis(backoff::wait(&delivery.retry, entry.attempts, retry_after))
                } else {
                    give_up_leg(&mut entry, *failure, delivery);
                    0
                }
            }
        };
        if wait > 0 {
            // One more, since `now` is rounded down and a retry must never come early.
            entry.due = now.saturating_add(wait).saturating_add(1);
            if wait > LONGEST_LOADED_WAIT || !self.is_half_empty(room) {
                entry.parcel = None;
            }
        }
        self.cursor.insert(offset, entry);
    }

    fn admit(&mut self, parcel: &Arc<Parcel>, room: Room) -> bool {
        let admitted = self.takes_more(room) && self.fits(parcel, room);
        if admitted {
            self.cursor.insert(parcel.candidate.offset, Entry::new(parcel.hold()));
        }
        admitted
    }

    fn takes_more(&self, room: Room) -> bool {
        let parked = self.cursor.usage().parked;
        let makes_way = self.retry_turned_away && self.cursor.first_unloaded().is_some();
        !makes_way && (parked == 0 || parked < room.limit.parked)
    }

    fn fits(&mut self, parcel: &Parcel, room: Room) -> bool {
        // An event that another lane holds is already paid for.
        let shared = parcel.is_charged() && self.cursor.usage().loaded == 0;
        let fits = self.has_room_for(if shared { 1 } else { parcel.cost() }, room);
        self.turned_away = if fits { 0 } else { parcel.cost() };
        fits
    }

    fn has_room_for(&self, cost: usize, room: Room) -> bool {
        let loaded = self.cursor.usage().loaded;
        loaded + cost <= room.limit.loaded || (loaded == 0 && cost <= room.overdraft)
    }

    fn is_half_empty(&self, room: Room) -> bool {
        self.cursor.usage().loaded <= room.limit.loaded / 2
    }
}

/// Moves an entry on to its next leg, keeping the subscriber's failure as the cause.
fn give_up_leg(entry: &mut Entry, failure: Failure, delivery: &Delivery) {
    let (leg, cause) = match entry.failure.take() {
        Some(first) => {
            let reason = format!("{}; then the dead-letter sink: {}", first.reason, failure.reason);
            (Leg::DeadLetterStore, Failure { reason, ..Arc::unwrap_or_clone(first) })
        }
        None => {
            let has_sink = delivery.dead_letter_sink.is_some();
            let leg = if has_sink { Leg::DeadLetterSink } else { Leg::DeadLetterStore };
            (leg, Failure { attempts: entry.attempts, ..failure })
        }
    };
    entry.leg = leg;
    entry.failure = Some(Arc::new(cause));
    entry.attempts = 0;
}
