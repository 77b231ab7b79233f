//! Telling the operator which objects are missing, and how long their storage is kept.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use switchyard_model::{Missing, Seconds, Uid};
use switchyard_telemetry::{Samples, computed_gauge};

use crate::key::Key;

type Entries = Mutex<BTreeMap<Key, (Uid, Missing)>>;

/// That of the last term in which this process led.
static CURRENT: LazyLock<Mutex<Weak<Entries>>> = LazyLock::new(|| {
    computed_gauge(
        "switchyard_missing_resource",
        "1 for each object that is missing and whose log, cursor or topic is kept.",
        &["resource", "namespace", "name", "expires"],
        samples,
    );
    Mutex::default()
});

/// Its series end when this is dropped.
pub(crate) struct Inventory(Arc<Entries>);

impl Default for Inventory {
    fn default() -> Self {
        let entries = Arc::default();
        *CURRENT.lock() = Arc::downgrade(&entries);
        Self(entries)
    }
}

impl Inventory {
    pub(crate) fn add(&self, key: &Key, uid: &Uid, missing: Missing) {
        let entry = (uid.clone(), missing);
        if self.0.lock().insert(key.clone(), entry.clone()) != Some(entry) {
            let (namespace, kept) = (key.namespace(), how_long(missing));
            tracing::warn!(namespace, "{key} is missing; what it stored is kept {kept}");
        }
    }

    pub(crate) fn restore(&self, key: &Key, uid: &Uid) {
        if self.take(key, uid) {
            tracing::info!(namespace = key.namespace(), "{key} is back, with what it stored");
        }
    }

    pub(crate) fn remove(&self, key: &Key, uid: &Uid) {
        if self.take(key, uid) {
            tracing::warn!(namespace = key.namespace(), "removing what the missing {key} stored");
        }
    }

    fn take(&self, key: &Key, uid: &Uid) -> bool {
        let mut entries = self.0.lock();
        entries.get(key).is_some_and(|(listed, _)| listed == uid) && entries.remove(key).is_some()
    }
}

/// Completes "it is kept".
pub(crate) fn how_long(missing: Missing) -> String {
    format!("until {}", missing.until.map_or_else(|| "it returns".into(), time))
}

fn time(at: Seconds) -> String {
    let time = i64::try_from(at).ok().and_then(|at| jiff::Timestamp::from_second(at).ok());
    time.unwrap_or(jiff::Timestamp::MAX).to_string()
}

fn samples() -> Samples {
    let Some(entries) = CURRENT.lock().upgrade() else { return Samples::new() };
    let sample = |(key, (_, missing)): (&Key, &(Uid, Missing))| {
        let expires = missing.until.map_or_else(|| "never".into(), time);
        (vec![key.plural().into(), key.namespace().into(), key.name().into(), expires], 1.0)
    };
    entries.lock().iter().map(sample).collect()
}
