//! The recent changes that watches are served from.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::entry::Entry;
use crate::key::Key;

const MAX_EVENTS: usize = 8192;
const MAX_BYTES: usize = 8 << 20;
/// As in Kubernetes. Without it, a slow trickle of changes would look like a leak for days.
const MAX_AGE: Duration = Duration::from_secs(300);

/// One change to one object.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) version: u64,
    pub(crate) key: Key,
    pub(crate) before: Option<Entry>,
    pub(crate) after: Option<Entry>,
}

impl Event {
    fn size(&self) -> usize {
        self.before.iter().chain(&self.after).map(|entry| entry.json().len()).sum()
    }
}

#[derive(Default)]
pub(super) struct History {
    events: VecDeque<(Instant, Event)>,
    bytes: usize,
    /// It has every change after this version.
    start: u64,
}

impl History {
    pub(super) fn starting_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    /// The changes after `version`, or `None` if some are forgotten.
    pub(super) fn after(&self, version: u64) -> Option<impl Iterator<Item = &Event>> {
        let first = self.events.partition_point(|(_, event)| event.version <= version);
        (version >= self.start).then(|| self.events.range(first..).map(|(_, event)| event))
    }

    pub(super) fn remember(&mut self, event: Event, now: Instant) {
        self.bytes += event.size();
        self.events.push_back((now, event));
        loop {
            let is_full = self.events.len() > MAX_EVENTS || self.bytes > MAX_BYTES;
            let must_go = |(at, _): &mut (Instant, _)| is_full || now - *at > MAX_AGE;
            let Some((_, oldest)) = self.events.pop_front_if(must_go) else { return };
            self.bytes -= oldest.size();
            self.start = oldest.version;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_forgotten_when_it_is_old_or_crowded_out() {
        let (mut history, began) = (History::default(), Instant::now());
        let event = |version| Event { version, key: Key::parse("a"), before: None, after: None };
        let counts = |history: &History| [0, 1, 2].map(|it| history.after(it).map(Iterator::count));
        history.remember(event(1), began);
        history.remember(event(2), began + MAX_AGE);
        assert_eq!(counts(&history), [Some(2), Some(1), Some(0)]);
        history.remember(event(3), began + 2 * MAX_AGE);
        assert_eq!(counts(&history), [None, Some(2), Some(1)]);
        for version in 4..MAX_EVENTS as u64 + 3 {
            history.remember(event(version), began + 2 * MAX_AGE);
        }
        assert_eq!(counts(&history), [None, None, Some(MAX_EVENTS)]);
    }
}
