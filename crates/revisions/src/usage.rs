//! What each namespace's routes take of the revisions, so that none of them can fill the ledger.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use switchyard_model::shared::Digest;
use switchyard_model::{Change, Feature, RoutingTable};
use switchyard_storage::ledger;

use crate::format::{self, Entry};

/// A route counts as this much more than it takes. So it can always be paused, resumed or given a
/// field by an upgrade, however full its namespace is.
const SPARE_BYTES: u64 = 1024;
/// The rest of the ledger is for what is never refused, such as marking a Trigger as deleted.
const ALL_ROUTES_BYTES: u64 = ledger::MAX_BYTES as u64 / 16 * 15;
/// A namespace may grow while this many times its size is still free. So as the revisions fill,
/// the largest users are the first to be refused.
const FREE_FACTOR: u64 = 3;

/// What has no room for a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Namespace,
    Revisions,
}

#[derive(Default)]
pub struct Usage {
    /// Until values are stored once, each copy counts.
    shares: bool,
    /// By the key of a route or of a sender's tokens.
    charges: HashMap<String, Charge>,
    namespaces: HashMap<Arc<str>, Namespace>,
    total: u64,
    freed: HashSet<Arc<str>>,
}

struct Charge {
    namespace: Arc<str>,
    bytes: u64,
    /// The large values that it refers to, with their sizes. Small ones are in `bytes`.
    values: Vec<(Digest, u64)>,
}

#[derive(Default)]
struct Namespace {
    bytes: u64,
    /// How many of its routes refer to each value.
    holders: HashMap<Digest, usize>,
}

impl Usage {
    pub fn of(table: &RoutingTable) -> Self {
        let mut usage = Self { shares: table.allows(Feature::SharedValues), ..Self::default() };
        table.contents().iter().for_each(|change| usage.record(change));
        usage
    }

    /// Whether the change leaves its namespace within `budget` bytes and within its share of the
    /// revisions. One that takes no more than what it replaces always passes.
    pub fn check(&self, change: &Change, budget: u64) -> Result<(), Full> {
        let Some((key, Some(charge))) = self.charge_for(change) else { return Ok(()) };
        let (former, empty) = (self.charges.get(&key), Namespace::default());
        let namespace = self.namespaces.get(&charge.namespace).unwrap_or(&empty);
        let holders = |digest| namespace.holders.get(digest).copied().unwrap_or(0);
        let new = charge.values.iter().filter(|(digest, _)| holders(digest) == 0);
        let old = former.iter().flat_map(|former| &former.values);
        let dropped = old.filter(|value| holders(&value.0) == 1 && !charge.values.contains(value));
        let added = charge.bytes + new.map(|value| value.1).sum::<u64>();
        let removed = former.map_or(0, |it| it.bytes) + dropped.map(|value| value.1).sum::<u64>();
        let growth = added.saturating_sub(removed);
        let (bytes, total) = (namespace.bytes + growth, self.total + growth);
        match growth {
            1.. if bytes > budget => Err(Full::Namespace),
            1.. if total + bytes * FREE_FACTOR > ALL_ROUTES_BYTES => Err(Full::Revisions),
            _ => Ok(()),
        }
    }

    /// Counts a change that is to be stored, whether or not it was checked.
    pub fn record(&mut self, change: &Change) {
        let Some((key, charge)) = self.charge_for(change) else { return };
        let former = self.charges.remove(&key);
        let Some(name) = charge.as_ref().or(former.as_ref()).map(|it| it.namespace.clone()) else {
            return;
        };
        let namespace = self.namespaces.entry(name.clone()).or_default();
        let before = namespace.bytes;
        charge.iter().for_each(|charge| namespace.add(charge));
        former.iter().for_each(|former| namespace.remove(former));
        let after = namespace.bytes;
        self.total = self.total + after - before;
        self.charges.extend(charge.map(|charge| (key, charge)));
        if after == 0 {
            self.namespaces.remove(&name);
        }
        if after < before {
            self.freed.insert(name);
        }
    }

    /// The namespaces that have shrunk since the last call.
    pub fn take_freed(&mut self) -> HashSet<Arc<str>> {
        std::mem::take(&mut self.freed)
    }

    /// Whether the object of this UID has a route, of whatever kind.
    pub fn has_route(&self, uid: &str) -> bool {
        self.of_route(uid).is_some()
    }

    fn of_route(&self, uid: &str) -> Option<&Charge> {
        format::ROUTE_KEYS.iter().find_map(|kind| self.charges.get(&[kind, uid].concat()))
    }

    /// The change's key, and its charge unless it is a removal or belongs to no namespace.
    fn charge_for(&self, change: &Change) -> Option<(String, Option<Charge>)> {
        let Entry { key, stored, values } = format::encode_change(change, self.shares).ok()?;
        let former = self.charges.get(&key);
        let namespace = match (former, change) {
            (Some(former), _) => Some(former.namespace.clone()),
            (None, Change::PutTokens(it)) => {
                self.of_route(&it.sender).map(|it| it.namespace.clone())
            }
            (None, _) => format::namespace_of(change).map(Arc::from),
        };
        let Some((stored, namespace)) = stored.zip(namespace) else { return Some((key, None)) };
        let sizes = values.iter().map(|(_, it)| (*it.digest(), size_of(it.json_bytes())));
        let (values, small): (Vec<_>, Vec<_>) = sizes.partition(|value| value.1 > SPARE_BYTES);
        let size = size_of(stored.len()) + small.iter().map(|value| value.1).sum::<u64>();
        let still_fits = |bytes: &u64| (size..size + 2 * SPARE_BYTES).contains(bytes);
        let bytes = former.map(|it| it.bytes).filter(still_fits).unwrap_or(size + SPARE_BYTES);
        Some((key, Some(Charge { namespace, bytes, values })))
    }
}

/// With a key and the ledger's framing.
fn size_of(value_bytes: usize) -> u64 {
    value_bytes as u64 + 64
}

impl Namespace {
    fn add(&mut self, charge: &Charge) {
        self.bytes += charge.bytes;
        for (digest, bytes) in &charge.values {
            let holders = self.holders.entry(*digest).or_default();
            self.bytes += if *holders == 0 { *bytes } else { 0 };
            *holders += 1;
        }
    }

    fn remove(&mut self, charge: &Charge) {
        self.bytes -= charge.bytes;
        for (digest, bytes) in &charge.values {
            match self.holders.get_mut(digest) {
                Some(holders @ 2..) => *holders -= 1,
                _ => self.bytes -= self.holders.remove(digest).map_or(0, |_| *bytes),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use switchyard_model::{Delivery, Endpoint, READER_VERSION, Token, Tokens, TriggerRoute};

    use super::*;

    const KIB: u64 = 1024;

    /// A Trigger whose certificates are 100 KiB of `letter`.
    fn trigger(namespace: &str, uid: &str, letter: &str) -> TriggerRoute {
        let ca_certs = Some(letter.repeat(100 * 1024).as_str().into());
        let subscriber = Endpoint { ca_certs, ..Endpoint::default() };
        let delivery = Some(Delivery { subscriber, ..Delivery::default() });
        TriggerRoute {
            uid: uid.into(),
            namespace: namespace.into(),
            delivery,
            ..Default::default()
        }
    }

    fn put(namespace: &str, uid: &str, letter: &str) -> Change {
        Change::PutTrigger(trigger(namespace, uid, letter).into())
    }

    fn usage_of(changes: impl IntoIterator<Item = Change>) -> Usage {
        let mut table = RoutingTable::default();
        changes.into_iter().for_each(|change| table.apply(change));
        Usage::of(&table)
    }

    #[test]
    fn a_value_counts_once_for_each_namespace_until_its_last_route_goes() {
        let upgraded = Change::SetMinimumReader(READER_VERSION);
        let mut usage = usage_of([upgraded, put("shop", "1", "a"), put("shop", "2", "a")]);
        assert_eq!(usage.check(&put("shop", "3", "a"), 110 * KIB), Ok(()));
        assert_eq!(usage.check(&put("bank", "3", "a"), 90 * KIB), Err(Full::Namespace));
        assert_eq!(usage.check(&put("shop", "2", "b"), 110 * KIB), Err(Full::Namespace));
        usage.record(&Change::DeleteTrigger("1".into()));
        assert_eq!(usage.check(&put("shop", "2", "b"), 110 * KIB), Ok(()));
        usage.record(&Change::DeleteTrigger("2".into()));
        assert_eq!(usage.take_freed(), HashSet::from(["shop".into()]));
        assert!(usage.total == 0 && usage.namespaces.is_empty() && usage.charges.is_empty());
    }

    #[test]
    fn each_copy_counts_while_values_are_inline() {
        let usage = usage_of([put("shop", "1", "a")]);
        assert_eq!(usage.check(&put("shop", "2", "a"), 190 * KIB), Err(Full::Namespace));
    }

    #[test]
    fn a_namespace_over_its_budget_can_make_small_edits_but_cannot_creep() {
        let mut usage = usage_of([put("shop", "1", "a")]);
        let grown = (1..100).take_while(|step| {
            let route = TriggerRoute { name: "n".repeat(step * 100), ..trigger("shop", "1", "a") };
            let change = Change::PutTrigger(route.into());
            usage.check(&change, 1).inspect(|()| usage.record(&change)).is_ok()
        });
        assert_eq!(grown.count(), 10);
    }

    #[test]
    fn tokens_count_against_their_senders_namespace() {
        let usage = usage_of([put("shop", "1", "a")]);
        let token = Token { value: "t".repeat(20 * 1024), issued: 0, expires: 1 };
        let tokens = Tokens { sender: "1".into(), by_audience: [("a".into(), token)].into() };
        assert_eq!(usage.check(&Change::PutTokens(tokens.into()), 110 * KIB), Err(Full::Namespace));
    }

    #[test]
    fn as_the_revisions_fill_the_largest_users_are_refused_first() {
        let mut usage = usage_of([put("large", "1", "a"), put("large", "2", "a")]);
        usage.total = ALL_ROUTES_BYTES - 600 * KIB;
        assert_eq!(usage.check(&put("large", "3", "a"), u64::MAX), Err(Full::Revisions));
        assert_eq!(usage.check(&put("small", "3", "a"), u64::MAX), Ok(()));
        assert_eq!(usage.check(&put("large", "2", "b"), u64::MAX), Ok(()));
    }
}
