//! Which object takes up the routes and claims of one that is missing. A restore gives every
//! object a new UID, so they are matched by name. Nothing about the match is stored: each leader
//! makes it again, from the routes and claims that it finds.

use std::collections::HashMap;

use switchyard_model::{RoutingTable, Uid};

use super::object::Object;
use crate::key::Key;
use crate::kinds::{routed_objects, row};
use crate::runtime::StorageClaim;

/// What a missing object is known by.
struct Former {
    id: Uid,
    /// A Trigger's. Its cursor means nothing in another Broker's log.
    broker: Option<Key>,
}

/// The objects that have gone without a deletion that counts, and that no namesake has replaced.
#[derive(Default)]
pub(super) struct Vacancies(HashMap<Key, Former>);

impl Vacancies {
    /// Everything in storage is missing until it has been listed. A claim counts even with no
    /// route, which may have been lost.
    pub(super) fn of(table: &RoutingTable, claims: &[(Uid, StorageClaim)]) -> Self {
        let mut all = HashMap::new();
        let mut add = |key, id: &Uid, broker| all.insert(key, Former { id: id.clone(), broker });
        for (id, claim) in claims.iter().filter(|(_, claim)| !claim.deleted) {
            add(claim.key(), id, None);
        }
        for routed in routed_objects(table) {
            add(routed.key, &routed.uid, routed.broker);
        }
        Self(all)
    }

    pub(super) fn has(&self, key: &Key, id: &Uid) -> bool {
        self.0.get(key).is_some_and(|former| former.id == *id)
    }

    /// An object that took up nothing, such as a Broker of another class, displaces nothing.
    pub(super) fn add(&mut self, object: &Object) {
        if row(object.kind).routes.is_some() {
            let former = Former { id: object.id.clone(), broker: object.broker.clone() };
            self.0.entry(object.key.clone()).or_insert(former);
        }
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, key: &Key, id: &Uid) -> bool {
        self.has(key, id) && self.0.remove(key).is_some()
    }

    /// Ends the vacancy at the object's name. Gives the former UID if the object can use it.
    pub(super) fn fill(&mut self, object: &Object) -> Option<Uid> {
        self.0.remove(&object.key).filter(|it| it.broker == object.broker).map(|it| it.id)
    }
}
