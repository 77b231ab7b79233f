//! Checking the expressions and patterns in a Trigger's filters.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use parking_lot::Mutex;
use switchyard_filter::FilterError;
use switchyard_resources::{FieldError, Filter, Trigger, TriggerSettings};

/// Beyond this, all are forgotten.
const MAX_REMEMBERED: usize = 100_000;

/// Filters that have passed. Each is checked when it is read from a file, when it is stored and
/// whenever its Trigger is reconciled, and compiling a pattern is slow.
#[derive(Default)]
struct Passed {
    /// Keyed at random, so that no filter can be written to collide with another.
    hasher: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

static PASSED: LazyLock<Passed> = LazyLock::new(Passed::default);

impl Passed {
    fn check(&self, filter: &Filter) -> Result<(), FilterError> {
        let hash = self.hasher.hash_one(filter);
        if self.hashes.lock().contains(&hash) {
            return Ok(());
        }
        switchyard_filter::check(filter)?;
        let mut hashes = self.hashes.lock();
        if hashes.len() >= MAX_REMEMBERED {
            hashes.clear();
        }
        hashes.insert(hash);
        Ok(())
    }
}

/// The Trigger's settings, if they and all its filters are valid. Call it off the async threads.
pub(crate) fn checked_settings(trigger: &Trigger) -> Result<TriggerSettings, Vec<FieldError>> {
    let settings = TriggerSettings::of(trigger)?;
    let mut errors = Vec::new();
    for (list, filters) in settings.filter_lists(trigger) {
        let faults = filters.iter().enumerate().filter_map(|(index, filter)| {
            let FilterError { path, message } = PASSED.check(filter).err()?;
            let dot = if path.is_empty() { "" } else { "." };
            Some(FieldError::new(format!("{list}[{index}]{dot}{path}"), message))
        });
        errors.extend(faults);
    }
    if errors.is_empty() { Ok(settings) } else { Err(errors) }
}
