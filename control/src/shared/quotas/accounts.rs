//! Who holds how much of each counted quota. An account exists only while it has a limit.

use std::collections::HashMap;

use switchyard_model::Uid;

use crate::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counted {
    Brokers,
    Triggers,
    FilterCost,
    Sinks,
    Sources,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Account {
    /// A Namespace or a Broker.
    pub(crate) owner: Key,
    pub(crate) counted: Counted,
}

#[derive(Default)]
pub(super) struct QuotaAccounts {
    used: HashMap<Account, u64>,
    holders: HashMap<Key, Holding>,
    /// Those in which room has been made, for the reconcilers to take.
    freed: Vec<Account>,
}

#[derive(Default)]
struct Holding {
    uid: Uid,
    held: HashMap<Account, u64>,
}

impl QuotaAccounts {
    pub(super) fn is_open(&self, account: &Account) -> bool {
        self.used.contains_key(account)
    }

    pub(super) fn open(&mut self, account: &Account, holders: Vec<(Key, Uid, u64)>) {
        self.used.insert(account.clone(), 0);
        for (key, uid, amount) in holders {
            // A route may be that of a namesake which is about to go.
            if self.holders.get(&key).is_none_or(|holder| holder.uid == uid) {
                self.hold(account, &key, &uid, amount);
            }
        }
    }

    pub(super) fn close(&mut self, account: &Account) {
        if self.used.remove(account).is_some() {
            self.holders.retain(|_, holder| {
                holder.held.remove(account);
                !holder.held.is_empty()
            });
        }
    }

    /// What an object already has always fits, even if the limit has been lowered since.
    pub(super) fn fits(&self, account: &Account, key: &Key, want: u64, limit: u64) -> bool {
        let held = self.holders.get(key).and_then(|holder| holder.held.get(account));
        let held = held.copied().unwrap_or(0);
        want <= held || self.used.get(account).is_none_or(|used| used - held + want <= limit)
    }

    pub(super) fn hold(&mut self, account: &Account, key: &Key, uid: &str, amount: u64) {
        let Some(used) = self.used.get_mut(account) else { return };
        let new = || Holding { uid: uid.into(), ..Holding::default() };
        let holder = self.holders.entry(key.clone()).or_insert_with(new);
        let before = holder.held.insert(account.clone(), amount).unwrap_or(0);
        *used = *used - before + amount;
        if amount < before {
            self.freed.push(account.clone());
        }
    }

    /// Gives back all that was held under `key`, unless by the object with the UID `present`.
    pub(super) fn release(&mut self, key: &Key, present: Option<&str>) {
        if self.holders.get(key).is_none_or(|holder| present == Some(&*holder.uid)) {
            return;
        }
        for (account, amount) in self.holders.remove(key).unwrap_or_default().held {
            self.used.entry(account.clone()).and_modify(|used| *used -= amount);
            self.freed.push(account);
        }
    }

    pub(super) fn take_freed(&mut self) -> Vec<Account> {
        std::mem::take(&mut self.freed)
    }

    /// Forgets the accounts that belong to an object that is gone.
    pub(super) fn close_those_of(&mut self, owner: &Key) {
        for counted in [Counted::Triggers, Counted::FilterCost] {
            self.close(&Account { owner: owner.clone(), counted });
        }
    }
}
