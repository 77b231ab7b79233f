//! Checking the expressions and patterns in a Trigger's filters and a source's `extract`.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use parking_lot::Mutex;
use switchyard_filter::{Extractor, FilterError};
use switchyard_model::Rule;
use switchyard_resources::{
    EXTRACT, EventPolicy, FieldError, Filter, KafkaSource, KafkaSourceSettings, Trigger,
    TriggerSettings, field_path,
};

/// Beyond this, all are forgotten.
const MAX_REMEMBERED: usize = 100_000;

/// Lists that have passed. Each is checked when it is read from a file, when it is stored and
/// whenever its Trigger is reconciled, and compiling a pattern is slow.
#[derive(Default)]
struct Passed {
    /// Keyed at random, so that no filter can be written to collide with another.
    hasher: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

static PASSED: LazyLock<Passed> = LazyLock::new(Passed::default);

impl Passed {
    fn check(&self, filters: &[Filter]) -> Result<(), (usize, FilterError)> {
        let hash = self.hasher.hash_one(filters);
        if self.hashes.lock().contains(&hash) {
            return Ok(());
        }
        switchyard_filter::check_all(filters)?;
        let mut hashes = self.hashes.lock();
        if hashes.len() >= MAX_REMEMBERED {
            hashes.clear();
        }
        hashes.insert(hash);
        Ok(())
    }
}

/// Remembered too, since Triggers that wait for room are looked at whenever some is made.
pub(crate) fn cost_of(rule: &Rule) -> u64 {
    static COSTS: LazyLock<Mutex<HashMap<u64, u64>>> = LazyLock::new(Mutex::default);
    let (hash, mut costs) = (PASSED.hasher.hash_one(rule), COSTS.lock());
    if costs.len() >= MAX_REMEMBERED {
        costs.clear();
    }
    *costs.entry(hash).or_insert_with(|| switchyard_filter::cost(rule))
}

/// The Trigger's settings, if they and all its filters are valid. Call it off the async threads.
pub(crate) fn checked_settings(trigger: &Trigger) -> Result<TriggerSettings, Vec<FieldError>> {
    let settings = TriggerSettings::of(trigger)?;
    let [(spec, own), (annotation, added)] = settings.filter_lists(trigger);
    let filters = [own, added].concat();
    let Err(first) = PASSED.check(&filters) else { return Ok(settings) };
    // The rest are checked one by one, so that every faulty entry is reported at once.
    let rest = filters.iter().enumerate().skip(first.0 + 1);
    let others =
        rest.filter_map(|(at, filter)| Some((at, switchyard_filter::check(filter).err()?)));
    let errors = [first].into_iter().chain(others).map(|(at, FilterError { path, message })| {
        let (list, index) = at.checked_sub(own.len()).map_or((&spec, at), |at| (&annotation, at));
        let dot = if path.is_empty() { "" } else { "." };
        FieldError::new(format!("{list}[{index}]{dot}{path}"), message)
    });
    Err(errors.collect())
}

/// Call it off the async threads.
pub(crate) fn check_policy_filters(policy: &EventPolicy) -> Result<(), Vec<FieldError>> {
    PASSED.check(&policy.spec.filters).map_err(|(index, FilterError { path, message })| {
        let dot = if path.is_empty() { "" } else { "." };
        vec![FieldError::new(format!("spec.filters[{index}]{dot}{path}"), message)]
    })
}

/// The source's settings, if they and its expressions are valid. Call it off the async threads.
pub(crate) fn checked_source_settings(
    source: &KafkaSource,
) -> Result<KafkaSourceSettings, Vec<FieldError>> {
    let settings = KafkaSourceSettings::of(source)?;
    Extractor::compile(&settings.extract, settings.influx)
        .map_err(|why| vec![FieldError::new(field_path("metadata.annotations", EXTRACT), why)])?;
    Ok(settings)
}
