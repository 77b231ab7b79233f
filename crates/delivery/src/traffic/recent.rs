//! The digests of the last seconds, and the errors of the last minutes.

use std::cmp::Reverse;
use std::collections::HashMap;

use switchyard_model::Uid;

use super::digest::Digest;
use crate::clock::Millis;

/// Rates are averages over this long.
pub(super) const WINDOW: Millis = 10_000;
/// The window ends this long ago, since a digest takes a moment to arrive.
const DELAY: Millis = 500;
const ERROR_MEMORY: Millis = 10 * 60 * 1000;
const ERRORS_PER_TRIGGER: usize = 8;

/// Per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub delivered: f64,
    /// Attempts, where the others count events.
    pub failed: f64,
    /// To a sink or to the store.
    pub dead_lettered: f64,
}

#[derive(Default)]
pub(super) struct Recent {
    digests: Vec<Digest>,
    /// Newest first, and each message once.
    errors: HashMap<Uid, Vec<(Millis, String)>>,
}

impl Recent {
    pub(super) fn add(&mut self, mut digest: Digest) {
        for (uid, counts) in &mut digest.triggers {
            let Some((at, message)) = counts.last_error.take() else { continue };
            let errors = self.errors.entry(uid.clone()).or_default();
            match errors.iter_mut().find(|(_, known)| *known == message) {
                Some((seen, _)) => *seen = at.max(*seen),
                None => errors.push((at, message)),
            }
            errors.sort_by_key(|(at, _)| Reverse(*at));
            errors.truncate(ERRORS_PER_TRIGGER);
        }
        self.digests.push(digest);
    }

    pub(super) fn forget(&mut self, now: Millis) {
        self.digests.retain(|digest| now.abs_diff(digest.at) <= WINDOW + DELAY);
        self.errors.retain(|_, errors| {
            errors.retain(|(at, _)| now.abs_diff(*at) <= ERROR_MEMORY);
            !errors.is_empty()
        });
    }

    pub(super) fn rates(&self, now: Millis) -> HashMap<Uid, Rates> {
        let window = now.saturating_sub(WINDOW + DELAY)..now.saturating_sub(DELAY);
        let per_second = |count: u32| f64::from(count) * 1000.0 / WINDOW as f64;
        let mut rates = HashMap::<Uid, Rates>::new();
        let digests = self.digests.iter().filter(|digest| window.contains(&digest.at));
        for (uid, counts) in digests.flat_map(|digest| &digest.triggers) {
            let sum = rates.entry(uid.clone()).or_default();
            sum.delivered += per_second(counts.delivered);
            sum.failed += per_second(counts.failed);
            sum.dead_lettered += per_second(counts.dead_lettered);
        }
        rates
    }

    pub(super) fn errors(&self, trigger: &str) -> Vec<(Millis, String)> {
        self.errors.get(trigger).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::digest::Counts;
    use super::*;

    #[test]
    fn replicas_add_up_and_old_digests_drop_out() {
        let mut recent = Recent::default();
        for at in (2_000..=40_000).step_by(2_000) {
            for (delivered, message) in [(20, "refused"), (40, "timed out")] {
                let last_error = Some((at + u64::from(delivered), message.to_owned()));
                let counts = Counts { delivered, last_error, ..Counts::default() };
                recent.add(Digest { at, triggers: vec![("t".into(), counts)] });
            }
        }
        assert_eq!(recent.rates(40_100)["t"].delivered, 30.0);
        assert_eq!(recent.rates(41_900)["t"].delivered, 30.0);
        assert_eq!(recent.errors("t"), [(40_040, "timed out".into()), (40_020, "refused".into())]);
        recent.forget(41_000 + ERROR_MEMORY);
        assert!(recent.digests.is_empty() && recent.errors.is_empty());
    }
}
