//! One memory budget for the process, shared among the namespaces that use it, and within each
//! among its Triggers.
//!
//! A share is a part of what is *free*, not of the whole. What is in flight cannot be taken back,
//! so fixed shares would let early hogs leave nothing; this way a newcomer always finds room.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use switchyard_filter::Candidate;

/// No Trigger takes more than this part of what its namespace has left.
const LARGEST_SHARE: usize = 8;
/// What holding an event takes besides its own bytes.
const EVENT_OVERHEAD: usize = 384;

/// Bytes of the two things that lanes hold. They are counted apart so that cursor entries, which
/// may wait for days, never take the room needed to load their own events again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Events in memory.
    pub(crate) loaded: usize,
    /// Cursor entries whose events are not.
    pub(crate) parked: usize,
}

/// What one lane may hold at this moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    pub(crate) limit: Usage,
    /// The largest event that a lane which holds none may load, whatever its limit.
    pub(crate) overdraft: usize,
}

#[derive(Default)]
struct Meter {
    loaded: AtomicUsize,
    parked: AtomicUsize,
    /// How many of those who share it hold anything.
    busy: AtomicUsize,
}

pub(crate) struct Budget {
    limit: Usage,
    meter: Meter,
    tenants: DashMap<String, Weak<Tenant>>,
}

/// One namespace's use of the budget.
pub(crate) struct Tenant {
    budget: Arc<Budget>,
    meter: Meter,
}

impl Budget {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        let limit = Usage { loaded: bytes - bytes / 4, parked: bytes / 4 };
        Arc::new(Self { limit, meter: Meter::default(), tenants: DashMap::new() })
    }

    pub(crate) fn tenant(self: &Arc<Self>, namespace: &str) -> Arc<Tenant> {
        self.tenants.retain(|_, tenant| tenant.strong_count() > 0);
        let mut entry = self.tenants.entry(namespace.to_owned()).or_default();
        let new = || Arc::new(Tenant { budget: self.clone(), meter: Meter::default() });
        let tenant = entry.upgrade().unwrap_or_else(new);
        *entry = Arc::downgrade(&tenant);
        tenant
    }
}

impl Tenant {
    pub(crate) fn open_account(self: &Arc<Self>) -> Account {
        Account { tenant: self.clone(), held: Usage::default() }
    }

    /// How much more the namespace may take of one kind.
    fn headroom(&self, limit: usize, kind: fn(&Meter) -> &AtomicUsize) -> usize {
        let free = limit.saturating_sub(kind(&self.budget.meter).load(Relaxed));
        let allowance = free / self.budget.meter.busy.load(Relaxed).max(1);
        allowance.saturating_sub(kind(&self.meter).load(Relaxed))
    }

    fn adjust(&self, kind: fn(&Meter) -> &AtomicUsize, before: usize, after: usize) {
        if before != after {
            for meter in [&self.meter, &self.budget.meter] {
                kind(meter).fetch_add(after.wrapping_sub(before), Relaxed);
            }
        }
    }
}

/// An event on its way to lanes. However many of them hold it, it is charged once.
pub(crate) struct Parcel {
    pub(crate) candidate: Arc<Candidate>,
    tenant: Arc<Tenant>,
    charged: AtomicBool,
}

impl Parcel {
    pub(crate) fn new(candidate: Arc<Candidate>, tenant: &Arc<Tenant>) -> Arc<Self> {
        Arc::new(Self { candidate, tenant: tenant.clone(), charged: AtomicBool::new(false) })
    }

    pub(crate) fn cost(&self) -> usize {
        EVENT_OVERHEAD + self.candidate.event.size()
    }

    pub(crate) fn is_charged(&self) -> bool {
        self.charged.load(Relaxed)
    }

    /// A reference for a lane to keep.
    pub(crate) fn hold(self: &Arc<Self>) -> Arc<Self> {
        if !self.charged.swap(true, Relaxed) {
            self.tenant.adjust(|meter| &meter.loaded, 0, self.cost());
        }
        self.clone()
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if self.is_charged() {
            self.tenant.adjust(|meter| &meter.loaded, self.cost(), 0);
        }
    }
}

/// One Trigger's use of the budget. Dropping it gives everything back.
pub(crate) struct Account {
    tenant: Arc<Tenant>,
    held: Usage,
}

impl Account {
    /// The room for each of this Trigger's `lanes`.
    pub(crate) fn room(&self, lanes: usize) -> Room {
        let Tenant { budget, meter } = &*self.tenant;
        let loaded = self.tenant.headroom(budget.limit.loaded, |meter| &meter.loaded);
        let parked = self.tenant.headroom(budget.limit.parked, |meter| &meter.parked);
        let parts = meter.busy.load(Relaxed).max(LARGEST_SHARE) * lanes.max(1);
        // However small the budget, a namespace that holds nothing must be able to go on.
        let empty_handed = meter.loaded.load(Relaxed) == 0 && loaded > 0;
        Room {
            limit: Usage { loaded: loaded / parts, parked: parked / parts },
            overdraft: if empty_handed { usize::MAX } else { (loaded / 4).max(1) },
        }
    }

    /// Records that a lane's holdings changed.
    pub(crate) fn adjust(&mut self, before: Usage, after: Usage) {
        let was_busy = self.is_busy();
        self.held.loaded = self.held.loaded + after.loaded - before.loaded;
        self.held.parked = self.held.parked + after.parked - before.parked;
        self.tenant.adjust(|meter| &meter.parked, before.parked, after.parked);
        let (triggers, namespaces) = (&self.tenant.meter.busy, &self.tenant.budget.meter.busy);
        match (was_busy, self.is_busy()) {
            (false, true) if triggers.fetch_add(1, Relaxed) == 0 => {
                namespaces.fetch_add(1, Relaxed);
            }
            (true, false) if triggers.fetch_sub(1, Relaxed) == 1 => {
                namespaces.fetch_sub(1, Relaxed);
            }
            _ => {}
        }
    }

    fn is_busy(&self) -> bool {
        self.held != Usage::default()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.adjust(self.held, Usage::default());
    }
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;

    const MIB: usize = 1024 * 1024;

    fn parcel(tenant: &Arc<Tenant>, bytes: usize) -> Arc<Parcel> {
        let event = EventBuilder::default().data(Some(vec![0; bytes].into())).build();
        Parcel::new(Arc::new(Candidate::new(&event, 0, 0)), tenant)
    }

    /// A Trigger that takes all it may and never gives any back.
    fn hog(tenant: &Arc<Tenant>) -> (Account, Option<Arc<Parcel>>) {
        let mut account = tenant.open_account();
        let room = account.room(1);
        let bytes = room.limit.loaded.max(room.overdraft.min(MIB)).saturating_sub(1024);
        account.adjust(Usage::default(), Usage { loaded: bytes + 1, parked: 0 });
        (account, (bytes > 0).then(|| parcel(tenant, bytes).hold()))
    }

    #[test]
    fn hogs_leave_room_for_their_neighbours() {
        let budget = Budget::new(128 * MIB);
        let crowd = budget.tenant("crowd");
        let hogs: Vec<_> = (0..1_000).map(|_| hog(&crowd)).collect();
        assert!(budget.meter.loaded.load(Relaxed) <= 48 * MIB);
        assert!(crowd.open_account().room(1).overdraft >= 512);
        assert!(budget.tenant("other").open_account().room(1).limit.loaded > 4 * MIB);
        drop(hogs);
        assert_eq!(budget.meter.loaded.load(Relaxed) + budget.meter.busy.load(Relaxed), 0);
    }

    #[test]
    fn an_event_is_charged_once_and_only_while_it_is_held() {
        let budget = Budget::new(MIB);
        let event = parcel(&budget.tenant("a"), 1_000);
        assert_eq!(budget.meter.loaded.load(Relaxed), 0);
        let held = [event.hold(), event.hold()];
        assert_eq!(budget.meter.loaded.load(Relaxed), event.cost());
        drop((event, held));
        assert_eq!(budget.meter.loaded.load(Relaxed), 0);
    }
}
