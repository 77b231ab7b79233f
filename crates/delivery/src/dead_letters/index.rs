//! Which letters of one store are still open. Records go in, in order; there is no I/O here.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use switchyard_model::{Offset, Record};
use switchyard_storage::Result;

use super::TriggerName;
use super::letter::Letter;
use super::mark::{Job, Mark, Step};

/// Beyond this many open letters in a store, later ones are only counted until earlier ones go.
const MAX_HELD: usize = if cfg!(test) { 8 } else { 500_000 };
/// Each Trigger has room for this many, whatever the others hold.
const LEAST_HELD: u64 = if cfg!(test) { 2 } else { 1_000 };
/// How long a claim keeps other jobs away, in milliseconds. One that takes longer can repeat.
const CLAIM_LIFETIME: u64 = 5_000;
const MAX_JOBS: usize = 64;

#[derive(Default)]
pub(super) struct Index {
    /// The next offset to read.
    pub(super) next: Offset,
    /// Each with its place in `triggers`.
    open: BTreeMap<Offset, usize>,
    /// The open ones that a source has yet to send.
    queued: BTreeSet<Offset>,
    triggers: Vec<Counts>,
    places: HashMap<TriggerName, usize>,
    /// By job, with the time when each was made.
    claims: HashMap<String, (u64, BTreeSet<Offset>)>,
    /// With the time of each one's last mark, the latest last.
    jobs: VecDeque<(u64, Job)>,
}

/// How many letters one Trigger has.
#[derive(Default)]
struct Counts {
    open: u64,
    /// Those from `taken_to` on, for which there was no room.
    beyond: u64,
    taken_to: Offset,
}

impl Index {
    pub(super) fn apply(&mut self, record: &Record) -> Result<()> {
        if let Some(letter) = Letter::of(record) {
            self.add(&letter);
        } else if let Some(mark) = Mark::decode(record)? {
            self.follow(mark, record.timestamp);
        }
        self.next = record.offset + 1;
        Ok(())
    }

    /// Forgets what retention has removed.
    pub(super) fn trim(&mut self, start: Offset) {
        for offset in Vec::from_iter(self.open.range(..start).map(|(&offset, _)| offset)) {
            self.remove(offset);
        }
        self.next = self.next.max(start);
    }

    /// Goes back for letters that had no room, if a Trigger has no others left. Returns whether
    /// there is more to read.
    pub(super) fn rewind_if_due(&mut self) -> bool {
        if !self.triggers.iter().any(|it| it.beyond > 0 && it.open == 0) {
            return false;
        }
        for counts in self.triggers.iter_mut().filter(|it| it.beyond > 0) {
            (self.next, counts.beyond) = (self.next.min(counts.taken_to), 0);
        }
        true
    }

    pub(super) fn counts(&self) -> BTreeMap<TriggerName, u64> {
        let counts = self.places.keys().map(|name| (name.clone(), self.count(Some(name))));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    /// Of one Trigger, or of all.
    pub(super) fn count(&self, trigger: Option<&TriggerName>) -> u64 {
        let of = |counts: &Counts| counts.open + counts.beyond;
        match trigger {
            Some(name) => self.places.get(name).map_or(0, |&place| of(&self.triggers[place])),
            None => self.triggers.iter().map(of).sum(),
        }
    }

    pub(super) fn open(
        &self,
        trigger: Option<&TriggerName>,
        within: &Range<Offset>,
    ) -> impl DoubleEndedIterator<Item = Offset> {
        let wanted = trigger.map(|name| self.places.get(name).copied());
        let letters = self.open.range(within.start.min(within.end)..within.end);
        letters
            .filter(move |(_, place)| wanted.is_none_or(|it| it == Some(**place)))
            .map(|it| *it.0)
    }

    pub(super) fn is_open(&self, offset: Offset) -> bool {
        self.open.contains_key(&offset)
    }

    pub(super) fn queued(&self) -> impl Iterator<Item = Offset> {
        self.queued.iter().copied()
    }

    pub(super) fn is_queued(&self, offset: Offset) -> bool {
        self.queued.contains(&offset)
    }

    pub(super) fn is_claimed_by(&self, job: &str, offset: Offset) -> bool {
        self.is_open(offset) && self.claims.get(job).is_some_and(|(_, it)| it.contains(&offset))
    }

    pub(super) fn job(&self, id: &str) -> Option<&(u64, Job)> {
        self.jobs.iter().find(|(_, job)| job.id == id)
    }

    fn add(&mut self, letter: &Letter) {
        let (namespace, name) = letter.trigger();
        let place = *self.places.entry((namespace.into(), name.into())).or_insert_with(|| {
            self.triggers.push(Counts::default());
            self.triggers.len() - 1
        });
        let counts = &mut self.triggers[place];
        if letter.offset < counts.taken_to {
            return;
        }
        let is_full = self.open.len() >= MAX_HELD;
        if counts.beyond > 0 || (is_full && counts.open >= LEAST_HELD) {
            counts.beyond += 1;
        } else {
            (counts.open, counts.taken_to) = (counts.open + 1, letter.offset + 1);
            self.open.insert(letter.offset, place);
        }
    }

    /// Following a mark twice does no harm, as a rewind needs.
    fn follow(&mut self, Mark { step, offsets, job }: Mark, time: u64) {
        let id = job.as_ref().map(|job| job.id.clone()).unwrap_or_default();
        self.claims.retain(|job, (made, _)| *job != id && made.abs_diff(time) < CLAIM_LIFETIME);
        match step {
            Step::Claim => {
                let is_free =
                    |it: &Offset| self.claims.values().all(|(_, held)| !held.contains(it));
                let granted = offsets.into_iter().filter(is_free).collect();
                self.claims.insert(id.clone(), (time, granted));
            }
            Step::Queue => offsets.into_iter().for_each(|offset| self.queue(offset)),
            Step::Remove => offsets.into_iter().for_each(|offset| self.remove(offset)),
        }
        if let Some(job) = job {
            self.jobs.retain(|(_, known)| known.id != id);
            self.jobs.push_back((time, job));
            self.jobs.drain(..self.jobs.len().saturating_sub(MAX_JOBS));
        }
    }

    fn queue(&mut self, offset: Offset) {
        if self.is_open(offset) {
            self.queued.insert(offset);
        }
    }

    fn remove(&mut self, offset: Offset) {
        if let Some(place) = self.open.remove(&offset) {
            self.triggers[place].open -= 1;
            self.queued.remove(&offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use switchyard_event::{Event, EventBuilder};

    use super::super::{JobState, Remedy};
    use super::*;

    #[derive(Default)]
    struct Log(Vec<Record>, Index);

    impl Log {
        fn push(&mut self, event: Event, timestamp: u64) {
            let offset = self.0.len() as Offset;
            self.0.push(Record { offset, timestamp, key: None, event: Ok(event) });
            catch_up(&mut self.1, &self.0);
        }

        fn letter(&mut self, trigger: &str) {
            let mut event = EventBuilder::default();
            self.push(event.note("dead-letter", "1").note("trigger", trigger).build(), 0);
        }

        fn mark(&mut self, step: Step, offsets: &[Offset], id: &str, time: u64) {
            let (action, state, id) = (Remedy::Redrive, JobState::Running, id.into());
            let job =
                Job { id, action, state, total: 0, examined: 0, done: 0, left: 0, error: None };
            let mark = Mark { step, offsets: offsets.into(), job: Some(job) };
            self.push(mark.encode().unwrap().event, time);
        }

        fn open(&self, trigger: &str) -> Vec<Offset> {
            self.1.open(Some(&(String::new(), trigger.into())), &(0..Offset::MAX)).collect()
        }
    }

    fn catch_up(index: &mut Index, records: &[Record]) {
        while (index.next as usize) < records.len() || index.rewind_if_due() {
            index.apply(&records[index.next as usize]).unwrap();
        }
    }

    #[test]
    fn the_first_claim_in_the_log_wins_until_it_lapses() {
        let mut log = Log::default();
        (0..3).for_each(|_| log.letter("a"));
        let held = |log: &Log, job| [0, 1, 2].map(|offset| log.1.is_claimed_by(job, offset));
        log.mark(Step::Claim, &[0, 1], "first", 0);
        log.mark(Step::Claim, &[1, 2], "second", 1);
        assert_eq!(held(&log, "first"), [true, true, false]);
        assert_eq!(held(&log, "second"), [false, false, true]);
        log.mark(Step::Remove, &[2], "second", 2);
        log.mark(Step::Claim, &[1, 2], "second", CLAIM_LIFETIME);
        assert_eq!(held(&log, "second"), [false, true, false]);
    }

    #[test]
    fn letters_without_room_are_counted_and_get_their_turn() {
        let mut log = Log::default();
        (0..20).for_each(|_| log.letter("loud"));
        log.letter("quiet");
        assert_eq!((log.1.count(None), log.open("quiet")), (21, vec![20]));
        let mut removed = Vec::<Offset>::new();
        while let open @ [_, ..] = &log.open("loud")[..] {
            assert!(open.len() <= MAX_HELD);
            removed.extend(open);
            log.mark(Step::Remove, open, "job", 0);
            assert_eq!(log.1.count(None), 21 - removed.len() as u64);
        }
        assert_eq!(removed, Vec::<Offset>::from_iter(0..20));
        let mut fresh = Index::default();
        catch_up(&mut fresh, &log.0);
        assert_eq!(fresh.counts(), log.1.counts());
    }

    #[test]
    fn retention_takes_open_and_queued_letters() {
        let mut log = Log::default();
        (0..4).for_each(|_| log.letter("a"));
        log.mark(Step::Queue, &[0, 3], "job", 0);
        log.1.trim(2);
        assert_eq!(
            (log.open("a"), log.1.queued().collect(), log.1.count(None)),
            (vec![2, 3], vec![3], 2)
        );
        log.mark(Step::Remove, &[3], "purge", 0);
        assert_eq!((log.1.queued().count(), log.1.count(None)), (0, 1));
    }
}
