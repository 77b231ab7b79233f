//! Which Trigger gets an event that several match: routes, their order, and fallbacks.

use std::collections::{BTreeSet, HashMap};

use switchyard_model::Priority;

/// The caller's number for a Trigger.
pub type Slot = usize;

/// Within a route the lowest wins: whether it is a fallback, then its order.
pub(crate) type Rank = (bool, i32);

/// A rule's `Priority`, in the order in which rules are tried. `R` stands for a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence<R> {
    Alone,
    InRoute(R, Rank),
    BrokerFallback,
}

impl<R: PartialEq> Precedence<R> {
    pub(crate) fn of<'a>(claim: &'a Priority, route: impl FnOnce(&'a str) -> R) -> Self {
        match &claim.route {
            Some(name) => Self::InRoute(route(name), (claim.fallback, claim.order)),
            None if claim.fallback => Self::BrokerFallback,
            None => Self::Alone,
        }
    }

    /// Whether a match by this rule keeps the event from `other`.
    pub(crate) fn beats(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::InRoute(route, rank), Self::InRoute(its_route, its_rank)) => {
                route == its_route && rank < its_rank
            }
            (_, Self::BrokerFallback) => *self != Self::BrokerFallback,
            _ => false,
        }
    }
}

pub(crate) type RouteId = u64;

/// One version of one Trigger's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) precedence: Precedence<RouteId>,
    pub(crate) slot: Slot,
    pub(crate) version: usize,
}

/// The rules that can lose an event to another.
#[derive(Default)]
pub(crate) struct Contenders {
    /// Each route's number, and how many rules are in it.
    routes: HashMap<Box<str>, (RouteId, usize)>,
    last_route: RouteId,
    entries: BTreeSet<Entry>,
}

impl Contenders {
    pub(crate) fn insert(&mut self, slot: Slot, version: usize, claim: &Priority) -> Entry {
        let precedence = Precedence::of(claim, |name| {
            let (id, rules) = self.routes.entry(name.into()).or_insert_with(|| {
                self.last_route += 1;
                (self.last_route, 0)
            });
            *rules += 1;
            *id
        });
        let entry = Entry { precedence, slot, version };
        if precedence != Precedence::Alone {
            self.entries.insert(entry);
        }
        entry
    }

    /// Takes what `insert` was given, and returns what it returned.
    pub(crate) fn remove(&mut self, slot: Slot, version: usize, claim: &Priority) -> Entry {
        let entry = Entry { precedence: self.precedence(claim), slot, version };
        self.entries.remove(&entry);
        if let Some(name) = claim.route.as_deref()
            && let Some((_, rules)) = self.routes.get_mut(name)
        {
            *rules -= 1;
            if *rules == 0 {
                self.routes.remove(name);
            }
        }
        entry
    }

    pub(crate) fn precedence(&self, claim: &Priority) -> Precedence<RouteId> {
        Precedence::of(claim, |name| self.routes.get(name).map_or(0, |(id, _)| *id))
    }

    /// The Triggers with a rule that one of `precedences` beats, once for each such rule.
    pub(crate) fn beaten_by(&self, mut precedences: Vec<Precedence<RouteId>>) -> Vec<Slot> {
        precedences.sort_unstable();
        // A route's best rank beats all that its others do.
        precedences.dedup_by(|later, best| later == best || best.beats(later));
        let mut slots = Vec::new();
        for &precedence in &precedences {
            let last_of_rank = Entry { precedence, slot: Slot::MAX, version: usize::MAX };
            let in_route = self.entries.range(last_of_rank..).take_while(|entry| {
                entry.precedence != Precedence::BrokerFallback
                    && precedence.beats(&entry.precedence)
            });
            slots.extend(in_route.map(|entry| entry.slot));
        }
        if precedences.iter().any(|precedence| precedence.beats(&Precedence::BrokerFallback)) {
            let first_fallback =
                Entry { precedence: Precedence::BrokerFallback, slot: 0, version: 0 };
            slots.extend(self.entries.range(first_fallback..).map(|entry| entry.slot));
        }
        slots
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.entries.is_empty()
    }
}
