//! Which object each `source` and each sender stands for, among those that a Broker's selectors name.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;

use crate::{SelectedObject, TriggerRoute, Uid};

/// An object that lists a source. Of several, the least wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    /// The object may be long gone, and so gives way to one whose Trigger delivers.
    held: bool,
    uid: Uid,
}

/// For each name, how many Triggers select each of its owners.
#[derive(Clone, Debug, Default)]
struct Owners(OrdMap<Arc<str>, Arc<BTreeMap<Owner, usize>>>);

#[derive(Clone, Debug, Default)]
pub(crate) struct SourceIds {
    by_source: Owners,
    by_subject: Owners,
}

impl SourceIds {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_source.0.is_empty() && self.by_subject.0.is_empty()
    }

    pub(crate) fn id_of(&self, source: &str) -> Option<&Uid> {
        self.by_source.of(source).next()
    }

    /// Of several objects that send as `subject`, one that lists `source` comes first.
    pub(crate) fn id_of_sender(&self, subject: &str, source: &str) -> Option<&Uid> {
        let lists_it = |uid: &&Uid| self.by_source.of(source).any(|lister| lister == *uid);
        self.by_subject.of(subject).find(lists_it).or_else(|| self.by_subject.of(subject).next())
    }

    pub(crate) fn add(&mut self, trigger: &TriggerRoute) {
        let Some((owner, source)) = selected_by(trigger) else { return };
        self.by_source.add(&owner, &source.names);
        self.by_subject.add(&owner, &source.subjects);
    }

    pub(crate) fn remove(&mut self, trigger: &TriggerRoute) {
        let Some((owner, source)) = selected_by(trigger) else { return };
        self.by_source.remove(&owner, &source.names);
        self.by_subject.remove(&owner, &source.subjects);
    }
}

impl Owners {
    fn of<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Uid> + use<'a> {
        self.0.get(name).into_iter().flat_map(|owners| owners.keys()).map(|owner| &owner.uid)
    }

    fn add(&mut self, owner: &Owner, names: &[String]) {
        for name in names {
            let owners = Arc::make_mut(self.0.entry(name.as_str().into()).or_default());
            *owners.entry(owner.clone()).or_default() += 1;
        }
    }

    fn remove(&mut self, owner: &Owner, names: &[String]) {
        for name in names {
            let Some(owners) = self.0.get_mut(name.as_str()).map(Arc::make_mut) else { continue };
            if let Some(count @ 2..) = owners.remove(owner) {
                owners.insert(owner.clone(), count - 1);
            }
            if owners.is_empty() {
                self.0.remove(name.as_str());
            }
        }
    }
}

fn selected_by(trigger: &TriggerRoute) -> Option<(Owner, &SelectedObject)> {
    let source = trigger.rules.last().filter(|_| !trigger.deleted)?.rule.source.as_ref()?;
    Some((Owner { held: trigger.delivery.is_none(), uid: source.uid.clone() }, source))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, Delivery, Priority, RoutingTable, Rule, RuleVersion};

    fn pick(random: &mut fastrand::Rng, names: &str) -> String {
        random.choice(names.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
    }

    fn random_trigger(random: &mut fastrand::Rng, uid: Uid) -> TriggerRoute {
        let mut version = || {
            let names = (0..random.u8(..3)).map(|_| pick(random, "/a /b /c")).collect();
            let source = random.bool().then(|| SelectedObject {
                uid: pick(random, "x y z").into(),
                names,
                ..SelectedObject::default()
            });
            let claim = Priority { fallback: random.u8(..8) == 0, ..Priority::default() };
            RuleVersion { rule: Rule { source, claim, ..Rule::default() }, ..Default::default() }
        };
        let rules = vec![version(), version()];
        let delivery = random.bool().then(Delivery::default);
        let (broker, deleted) = (pick(random, "p q").into(), random.u8(..5) == 0);
        TriggerRoute { uid, broker, rules, delivery, deleted, ..Default::default() }
    }

    #[test]
    fn what_the_table_keeps_agrees_with_a_scan_of_its_triggers() {
        let (mut random, mut table) = (fastrand::Rng::with_seed(3), RoutingTable::default());
        for _ in 0..2000 {
            let uid = random.u8(..10).to_string().into();
            table.apply(match random.u8(..3) {
                0 => Change::DeleteTrigger(uid),
                _ => Change::PutTrigger(Arc::new(random_trigger(&mut random, uid))),
            });
            let (broker, name) = (pick(&mut random, "p q"), pick(&mut random, "/a /b /c"));
            let live =
                || table.triggers().values().filter(|it| *it.broker == broker && !it.deleted);
            let owners = live().filter_map(|trigger| {
                let source = trigger.rules[1].rule.source.as_ref()?;
                source.names.contains(&name).then_some((trigger.delivery.is_none(), &source.uid))
            });
            assert_eq!(table.source_id(&broker, &name), owners.min().map(|owner| owner.1));
            let fallback = live().flat_map(|it| &it.rules).any(|it| it.rule.claim.fallback);
            assert_eq!(table.has_fallback(&broker), fallback);
        }
    }
}
