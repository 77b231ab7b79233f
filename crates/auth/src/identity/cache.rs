//! Tokens that were verified a moment ago, so that an event costs a hash and not a signature.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::{Fingerprint, Identity};

const CAPACITY: usize = 10_000;
/// How long a token may outlive the key that signed it.
const LONGEST_STAY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Cache(RwLock<HashMap<(Fingerprint, Fingerprint), Entry>>);

struct Entry {
    identity: Arc<Identity>,
    until: Instant,
}

impl Cache {
    pub(super) fn get(&self, token: &Fingerprint, audience: &str) -> Option<Arc<Identity>> {
        let key = (*token, Fingerprint::of(audience));
        let entries = self.0.read();
        entries.get(&key).filter(|it| Instant::now() < it.until).map(|it| it.identity.clone())
    }

    pub(super) fn insert(
        &self,
        token: Fingerprint,
        audience: &str,
        identity: Arc<Identity>,
        time_left: Duration,
    ) {
        let (key, now) = ((token, Fingerprint::of(audience)), Instant::now());
        let mut entries = self.0.write();
        // Starting afresh costs each sender one signature, about what a minute's passing does.
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        entries.insert(key, Entry { identity, until: now + time_left.min(LONGEST_STAY) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_for_one_audience_and_ends_with_its_token() {
        let (cache, token) = (Cache::default(), Fingerprint::of("token"));
        cache.insert(token, "a", Arc::default(), Duration::MAX);
        cache.insert(token, "b", Arc::default(), Duration::ZERO);
        let held = ["a", "b", "c"].map(|audience| cache.get(&token, audience).is_some());
        assert_eq!(held, [true, false, false]);
    }

    #[test]
    fn it_never_outgrows_its_capacity() {
        let cache = Cache::default();
        for number in 0..=CAPACITY {
            cache.insert(Fingerprint::of(&number.to_string()), "a", Arc::default(), LONGEST_STAY);
        }
        assert!(cache.0.read().len() <= CAPACITY);
    }
}
