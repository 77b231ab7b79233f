//! The optional kinds that have not been listed in this term, as when their CRD is absent. An API
//! server that is starting says that too, so their objects must not be taken for deleted.

use std::collections::{HashMap, HashSet};

use switchyard_resources::Kind;

use crate::key::Key;
use crate::kinds::row;

/// For each kind. Beyond it, an object that turns out not to exist waits for the next term.
const MAX_ASKED: usize = 100_000;

struct Waiting {
    why: String,
    asked: HashSet<Key>,
}

pub(super) struct Unlisted(HashMap<Kind, Waiting>);

impl Default for Unlisted {
    fn default() -> Self {
        let waiting = || Waiting { why: "its kind has not been listed".into(), asked: [].into() };
        let optional = Kind::ALL.into_iter().filter(|&kind| row(kind).is_classless());
        Self(optional.map(|kind| (kind, waiting())).collect())
    }
}

impl Unlisted {
    /// Why nothing is known of `key`, if that is so. [`Self::listed`] then returns it.
    pub(super) fn why(&mut self, key: &Key) -> Option<String> {
        let waiting = self.0.get_mut(&key.kind()?)?;
        if waiting.asked.len() < MAX_ASKED {
            waiting.asked.insert(key.clone());
        }
        Some(waiting.why.clone())
    }

    pub(super) fn explain(&mut self, kind: Kind, why: String) {
        if let Some(waiting) = self.0.get_mut(&kind) {
            waiting.why = why;
        }
    }

    pub(super) fn listed(&mut self, kind: Kind) -> HashSet<Key> {
        self.0.remove(&kind).map(|waiting| waiting.asked).unwrap_or_default()
    }
}
