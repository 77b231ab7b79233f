//! The books of idle connections: by origin for reuse, and by tenant for eviction and expiry.

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct OriginId(usize);

#[derive(Clone, Copy)]
pub(super) struct TenantId(usize);

/// Methods return what they remove, so that the caller can close it outside its lock.
pub(super) struct Idle<C> {
    limit: usize,
    count: usize,
    /// Numbers connections in the order in which they fell idle.
    next_serial: u64,
    /// Oldest first.
    origins: Slab<VecDeque<Entry<C>>>,
    /// By serial. A connection counts against the tenant that used it last.
    tenants: Slab<BTreeMap<u64, (OriginId, Instant)>>,
}

struct Entry<C> {
    serial: u64,
    tenant: TenantId,
    connection: C,
}

impl<C> Idle<C> {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, count: 0, next_serial: 0, origins: Slab::new(), tenants: Slab::new() }
    }

    pub(super) fn add_origin(&mut self) -> OriginId {
        OriginId(self.origins.insert(VecDeque::new()))
    }

    pub(super) fn remove_origin(&mut self, origin: OriginId) -> Vec<C> {
        let removed = std::iter::from_fn(|| self.take(origin)).collect();
        self.origins.remove(origin.0);
        removed
    }

    pub(super) fn add_tenant(&mut self) -> TenantId {
        TenantId(self.tenants.insert(BTreeMap::new()))
    }

    pub(super) fn remove_tenant(&mut self, tenant: TenantId) -> Vec<C> {
        let removed = std::iter::from_fn(|| self.take_oldest(tenant)).collect();
        self.tenants.remove(tenant.0);
        removed
    }

    /// The origin's most recently used connection.
    pub(super) fn take(&mut self, origin: OriginId) -> Option<C> {
        let entry = self.origins[origin.0].pop_back()?;
        self.tenants[entry.tenant.0].remove(&entry.serial);
        self.count -= 1;
        Some(entry.connection)
    }

    /// Past the limit, evicts the oldest connection of the tenant that has the most.
    pub(super) fn put(
        &mut self,
        origin: OriginId,
        tenant: TenantId,
        connection: C,
        expiry: Instant,
    ) -> Option<C> {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.origins[origin.0].push_back(Entry { serial, tenant, connection });
        self.tenants[tenant.0].insert(serial, (origin, expiry));
        self.count += 1;
        if self.count <= self.limit {
            return None;
        }
        let (largest, _) = self.tenants.iter().max_by_key(|(_, held)| {
            (held.len(), std::cmp::Reverse(held.first_key_value().map(|(serial, _)| *serial)))
        })?;
        self.take_oldest(TenantId(largest))
    }

    pub(super) fn expire(&mut self, now: Instant) -> Vec<C> {
        let mut expired = Vec::new();
        let tenants: Vec<_> = self.tenants.iter().map(|(id, _)| TenantId(id)).collect();
        for tenant in tenants {
            while first_expiry(&self.tenants[tenant.0]).is_some_and(|expiry| expiry <= now) {
                expired.extend(self.take_oldest(tenant));
            }
        }
        expired
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.tenants.iter().filter_map(|(_, held)| first_expiry(held)).min()
    }

    fn take_oldest(&mut self, tenant: TenantId) -> Option<C> {
        let (serial, (origin, _)) = self.tenants[tenant.0].pop_first()?;
        let entries = &mut self.origins[origin.0];
        let place = entries.binary_search_by_key(&serial, |entry| entry.serial).ok()?;
        self.count -= 1;
        let entry = entries.remove(place)?;
        if entries.is_empty() {
            entries.shrink_to_fit();
        }
        Some(entry.connection)
    }
}

fn first_expiry(held: &BTreeMap<u64, (OriginId, Instant)>) -> Option<Instant> {
    held.first_key_value().map(|(_, (_, expiry))| *expiry)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_books_agree_with_a_plain_list() {
        const LIMIT: usize = 9;
        let start = Instant::now();
        let at = |step: u64| start + Duration::from_secs(step);
        let mut random = fastrand::Rng::with_seed(4);
        let mut idle = Idle::new(LIMIT);
        let mut origins = [(); 6].map(|()| idle.add_origin());
        let mut tenants = [(); 3].map(|()| idle.add_tenant());
        // Origin, tenant and step, oldest first.
        let mut list: Vec<(usize, usize, u64)> = Vec::new();
        for step in 20..20_000 {
            let (origin, tenant) = (random.usize(..6), random.usize(..3));
            let (mut removed, expected): (_, Vec<_>) = match random.u8(..40) {
                0 => {
                    let removed = idle.remove_origin(origins[origin]);
                    origins[origin] = idle.add_origin();
                    (removed, list.extract_if(.., |held| held.0 == origin).collect())
                }
                1 => {
                    let removed = idle.remove_tenant(tenants[tenant]);
                    tenants[tenant] = idle.add_tenant();
                    (removed, list.extract_if(.., |held| held.1 == tenant).collect())
                }
                2 => {
                    let expected = list.extract_if(.., |held| held.2 <= step - 10).collect();
                    (idle.expire(at(step - 10)), expected)
                }
                3..15 => {
                    let newest = list.iter().rposition(|held| held.0 == origin);
                    let removed = Vec::from_iter(idle.take(origins[origin]));
                    (removed, Vec::from_iter(newest.map(|place| list.remove(place))))
                }
                _ => {
                    list.push((origin, tenant, step));
                    let share = |tenant| list.iter().filter(|held| held.1 == tenant).count();
                    let most = (0..3).map(share).max().filter(|_| list.len() > LIMIT);
                    let victim = list.iter().position(|held| Some(share(held.1)) == most);
                    let removed = idle.put(origins[origin], tenants[tenant], step, at(step));
                    (Vec::from_iter(removed), Vec::from_iter(victim.map(|i| list.remove(i))))
                }
            };
            removed.sort_unstable();
            assert_eq!(removed, Vec::from_iter(expected.iter().map(|held| held.2)), "step {step}");
            assert_eq!(idle.next_expiry(), list.first().map(|held| at(held.2)));
        }
    }
}
