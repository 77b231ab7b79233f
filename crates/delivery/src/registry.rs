//! Sharing one value per key for as long as someone holds it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) struct Registry<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Registry<K, V> {
    pub(crate) fn share(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let Ok(value) = self.try_share(key, || Ok::<_, Infallible>(make()));
        value
    }

    pub(crate) fn try_share<E>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V, E>,
    ) -> Result<Arc<V>, E> {
        let mut known = self.0.lock();
        if let Some(value) = known.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        // Pruning only when the table would grow keeps the cost per key constant.
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
            let live = known.len();
            known.reserve(live);
        }
        let value = Arc::new(make()?);
        known.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_nobody_holds_are_forgotten() {
        let registry = Registry::default();
        let held = registry.share(0, || "held");
        for key in 1..10_000 {
            registry.share(key, || "dropped");
        }
        assert!(registry.0.lock().len() < 16);
        assert!(Arc::ptr_eq(&held, &registry.share(0, || "another")));
    }
}
