//! The series of one name: finding them, limiting their number, and ending them.

use std::cell::Cell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::instruments::Series;
use super::reading::{Description, Point, Reading};

/// Stands for every value of a label that has no series of its own.
pub const OTHER: &str = "_other";

/// The label sets that a limited family keeps in detail: in all, for a namespace, and for an object.
pub(super) const MAX_DETAILED: usize = 2000;
pub(super) const MAX_PER_NAMESPACE: usize = 500;
pub(super) const MAX_PER_OBJECT: usize = 32;
const MAX_VALUE_BYTES: usize = 512;
/// How many labels, from the first, name the namespace and the object.
const NAMESPACE_LABELS: usize = 1;
const OBJECT_LABELS: usize = 3;

/// Ends each label's value in a key.
const END: char = '\0';
const ABSENCES_TO_END: u8 = 2;

pub struct Family<I>(Arc<Table>, PhantomData<fn() -> I>);

impl<I> Family<I> {
    pub(super) fn of(table: Arc<Table>) -> Self {
        Self(table, PhantomData)
    }
}

impl<I: From<Arc<Series>>> Family<I> {
    /// For values that are names of objects or come from a fixed list.
    pub fn with_label_values<S: AsRef<str>>(&self, values: &[S]) -> I {
        debug_assert_eq!(values.len(), self.0.description.labels.len());
        with_key(values, |key| self.0.unlimited(key)).into()
    }

    /// For series that are large, or whose values a tenant chooses. The first label must be the
    /// namespace, and the first three must name the object. While there is no room, the labels at
    /// `folds` become [`OTHER`] one by one, so totals stay right.
    pub fn within_limits<const N: usize>(&self, mut values: [&str; N], folds: &[usize]) -> I {
        let mut per_object = MAX_PER_OBJECT;
        for &fold in folds {
            let is_fit = values[fold].len() <= MAX_VALUE_BYTES && !values[fold].contains(END);
            if is_fit && let Some(series) = with_key(&values, |key| self.0.limited(key, per_object))
            {
                return series.into();
            }
            values[fold] = OTHER;
            per_object = usize::MAX;
        }
        self.with_label_values(&values)
    }
}

/// The labels of one series.
pub struct Labels<'a> {
    names: &'a [&'static str],
    key: &'a str,
}

impl<'a> Labels<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.key.split(END).nth(self.names.iter().position(|known| *known == name)?)
    }
}

pub(super) struct Table {
    description: Description,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    series: HashMap<Arc<str>, Entry>,
    /// How many limited series start with each of their [`scopes`].
    used: HashMap<Box<str>, usize>,
}

struct Entry {
    series: Arc<Series>,
    is_limited: bool,
}

impl Table {
    pub(super) fn new(description: Description) -> Self {
        Self { description, state: RwLock::default() }
    }

    fn unlimited(&self, key: &str) -> Arc<Series> {
        let known = self.state.read().find(key);
        known.unwrap_or_else(|| self.add(&mut self.state.write(), key, false))
    }

    fn limited(&self, key: &str, per_object: usize) -> Option<Arc<Series>> {
        // A flood of new values is turned away without the write lock.
        let state = self.state.read();
        let known = state.find(key);
        if known.is_some() || !state.has_room(key, per_object) {
            return known;
        }
        drop(state);
        let mut state = self.state.write();
        let known = state.find(key);
        known.or_else(|| state.has_room(key, per_object).then(|| self.add(&mut state, key, true)))
    }

    fn add(&self, state: &mut State, key: &str, is_limited: bool) -> Arc<Series> {
        let entry = state.series.entry(key.into()).or_insert_with(|| {
            for scope in scopes(key).into_iter().filter(|_| is_limited) {
                *state.used.entry(scope.into()).or_default() += 1;
            }
            Entry { series: Arc::new(Series::new(self.description.kind)), is_limited }
        });
        entry.series.clone()
    }

    /// The lock is not held while the series are looked at, as deliveries need it.
    fn all(&self) -> Vec<(Arc<str>, Arc<Series>)> {
        let state = self.state.read();
        state.series.iter().map(|(key, entry)| (key.clone(), entry.series.clone())).collect()
    }

    pub(super) fn read(&self) -> Reading {
        let mut all = self.all();
        all.retain(|(_, series)| !has_ended(series));
        all.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        let point = |(key, series): (Arc<str>, Arc<Series>)| Point {
            labels: key.split_terminator(END).map(str::to_owned).collect(),
            since: Some(series.since),
            value: series.read(),
        };
        Reading {
            description: self.description.clone(),
            points: all.into_iter().map(point).collect(),
        }
    }

    /// One that is still held is only hidden, as its holder may be a namesake of what is gone.
    pub(super) fn retire(&self, is_gone: &impl Fn(&Labels) -> bool) {
        let mut ended = Vec::new();
        for (key, series) in self.all() {
            let gone = is_gone(&Labels { names: &self.description.labels, key: &key });
            let absences = if gone { series.absences.load(Relaxed).saturating_add(1) } else { 0 };
            series.absences.store(absences, Relaxed);
            ended.extend(has_ended(&series).then_some(key));
        }
        ended.iter().for_each(|key| self.state.write().remove_if_unused(key));
    }
}

impl State {
    fn find(&self, key: &str) -> Option<Arc<Series>> {
        let series = &self.series.get(key)?.series;
        series.absences.store(0, Relaxed);
        Some(series.clone())
    }

    fn has_room(&self, key: &str, per_object: usize) -> bool {
        let mut limits = scopes(key).into_iter().zip([MAX_DETAILED, MAX_PER_NAMESPACE, per_object]);
        limits.all(|(scope, limit)| self.used.get(scope).is_none_or(|&used| used < limit))
    }

    fn remove_if_unused(&mut self, key: &str) {
        let is_unused = |it: &Entry| Arc::strong_count(&it.series) == 1 && has_ended(&it.series);
        if self.series.get(key).is_some_and(is_unused)
            && self.series.remove(key).is_some_and(|entry| entry.is_limited)
        {
            for scope in scopes(key) {
                match self.used.get_mut(scope) {
                    Some(used) if *used > 1 => *used -= 1,
                    _ => drop(self.used.remove(scope)),
                }
            }
        }
    }
}

fn has_ended(series: &Series) -> bool {
    series.absences.load(Relaxed) >= ABSENCES_TO_END
}

/// Events look series up, so the key is put together in a buffer that is kept.
fn with_key<S: AsRef<str>, T>(values: &[S], find: impl FnOnce(&str) -> T) -> T {
    thread_local!(static KEY: Cell<String> = Cell::default());
    let mut key = KEY.take();
    key.clear();
    for value in values {
        key.push_str(value.as_ref());
        key.push(END);
    }
    let found = find(&key);
    KEY.set(key);
    found
}

/// The starts of a key that stand for the whole family, its namespace and its object.
fn scopes(key: &str) -> [&str; 3] {
    let first = |labels| &key[..key.split_inclusive(END).take(labels).map(str::len).sum()];
    ["", first(NAMESPACE_LABELS), first(OBJECT_LABELS)]
}
