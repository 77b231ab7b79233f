//! The objects that reconciled ones name. Each kind is watched for as long as one of them
//! names it; ConfigMaps and Secrets, which are many and private, are watched one by one.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use switchyard_resources::{BrokerConfig, Kind, Reference, names};
use switchyard_revisions::Routes;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::calls::Seen;
use super::object::value_of;
use crate::key::Key;
use crate::kinds::broker::may_configure;
use crate::runtime::core_reference;

/// Whole kinds and single objects are counted apart, so that neither crowds the other out.
const MAX_WATCHES: usize = 1024;
/// So that one tenant cannot use them all up.
const MAX_WATCHES_PER_NAMESPACE: usize = 64;

/// A namespace, empty for a kind that has none, and a name.
pub(super) type Name = (String, String);

/// What one watch covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) only: Option<Name>,
}

impl Scope {
    fn of(reference: &Reference, key: &Key) -> Self {
        let singly = key.is_core("configmaps") || key.is_secret();
        Self {
            api_version: reference.api_version.clone(),
            kind: reference.kind.clone(),
            only: singly.then(|| name_of(key)),
        }
    }
}

enum Content {
    Loading,
    Unreadable(String),
    Listed(HashMap<Name, Bytes>),
}

struct Watch {
    content: Content,
    /// The objects that are named, and by whom.
    wanted: HashMap<Key, HashSet<Key>>,
    /// The namespace that it counts against, and the way to end it. `None` while there is no room.
    running: Option<(String, DropGuard)>,
}

#[derive(Default)]
pub(super) struct References {
    pub(super) system_namespace: String,
    pub(super) routes: Option<Routes>,
    watches: HashMap<Scope, Watch>,
    by_holder: HashMap<Key, Vec<(Scope, Key)>>,
    /// Watches that are yet to be started, each with the token that ends it.
    pub(super) to_start: Vec<(Scope, CancellationToken)>,
}

impl References {
    /// Replaces what `holder` names.
    pub(super) fn set(&mut self, holder: &Key, references: &[Reference]) {
        let references = Vec::from_iter(references.iter().filter(|it| self.may_read(it, holder)));
        let secrets: Vec<_> =
            references.iter().filter_map(|it| self.secret_in(it, holder)).collect();
        let in_use = self.secret_in_use(holder).filter(|_| !references.is_empty());
        let named = references.into_iter().chain(&secrets).chain(&in_use);
        let named = named.map(|it| (it, Key::referred(it, holder.namespace())));
        let named = named.filter(|(_, key)| key.kind().is_none());
        let named: Vec<_> = named.map(|(it, key)| (Scope::of(it, &key), key)).collect();
        for (scope, key) in &named {
            self.want(scope, key, holder);
        }
        let former = self.by_holder.remove(holder).unwrap_or_default();
        for (scope, key) in former.iter().filter(|it| !named.contains(it)) {
            self.release(scope, key, holder);
        }
        if !named.is_empty() {
            self.by_holder.insert(holder.clone(), named);
        }
    }

    /// What the reconcilers would refuse is not fetched, so that it is never in memory and takes
    /// none of its owner's watches.
    fn may_read(&self, reference: &Reference, holder: &Key) -> bool {
        let key = Key::referred(reference, holder.namespace());
        if key.is_core("configmaps") && holder.is(Kind::Broker) {
            return may_configure(key.namespace(), holder.namespace(), &self.system_namespace);
        }
        key.namespace() == holder.namespace() || Scope::of(reference, &key).only.is_none()
    }

    /// Those who name a ConfigMap, and so the Secret that it names in turn.
    pub(super) fn configured_by(&self, key: &Key) -> Vec<Key> {
        if !key.is_core("configmaps") {
            return Vec::new();
        }
        let watch = self.watches.get(&Scope::of(&core_reference("ConfigMap", None, ""), key));
        watch.and_then(|watch| watch.wanted.get(key)).into_iter().flatten().cloned().collect()
    }

    fn secret_in(&self, config: &Reference, holder: &Key) -> Option<Reference> {
        let key = Some(Key::referred(config, holder.namespace()));
        let key = key.filter(|key| key.is_core("configmaps"))?;
        let config = BrokerConfig::of(&value_of(&self.get(config, &key).ok()??)).ok()?;
        // The name goes into a field selector.
        let name = config.auth_secret.filter(|name| names::check_subdomain(name).is_ok())?;
        Some(core_reference("Secret", Some(key.namespace()), &name))
    }

    /// The one that a Broker's route logs in with. Its deletion must be seen even after its
    /// ConfigMap's.
    fn secret_in_use(&self, holder: &Key) -> Option<Reference> {
        let table = self.routes.as_ref().filter(|_| holder.is(Kind::Broker))?.current();
        let cluster = table.broker_named(holder.namespace(), holder.name())?.cluster.as_ref()?;
        let (namespace, name) = cluster.secret.as_ref()?;
        Some(core_reference("Secret", Some(namespace), name))
    }

    pub(super) fn is_loading(&self, holder: &Key) -> bool {
        let named = self.by_holder.get(holder).into_iter().flatten();
        named
            .filter_map(|(scope, _)| self.watches.get(scope))
            .any(|watch| matches!(watch.content, Content::Loading))
    }

    pub(super) fn get(&self, reference: &Reference, key: &Key) -> Result<Option<Bytes>, String> {
        match self.watches.get(&Scope::of(reference, key)).map(|watch| &watch.content) {
            Some(Content::Listed(objects)) => {
                let cluster_wide = || objects.get(&(String::new(), key.name().into()));
                Ok(objects.get(&name_of(key)).or_else(cluster_wide).cloned())
            }
            Some(Content::Unreadable(why)) => Err(why.clone()),
            Some(Content::Loading) | None => Err("it has not been read yet".into()),
        }
    }

    /// Returns the named objects that changed and, if they were waiting, those that name them.
    pub(super) fn take(&mut self, scope: &Scope, seen: Seen<(Name, Bytes)>) -> Vec<Key> {
        let Some(watch) = self.watches.get_mut(scope) else { return Vec::new() };
        let (namespace, name) = match (seen, &mut watch.content) {
            (Seen::All(all), _) => return watch.fill(Content::Listed(all.into_iter().collect())),
            (Seen::Changed((name, json)), Content::Listed(objects)) => {
                if objects.insert(name.clone(), json.clone()) == Some(json) {
                    return Vec::new();
                }
                name
            }
            (Seen::Deleted((name, _)), Content::Listed(objects)) => {
                objects.remove(&name);
                name
            }
            _ => return Vec::new(),
        };
        let is_it = |key: &&Key| {
            key.name() == name && (namespace.is_empty() || key.namespace() == namespace)
        };
        watch.wanted.keys().filter(is_it).cloned().collect()
    }

    /// What was once listed stands: an API server that is starting refuses what it later allows.
    pub(super) fn fail(&mut self, scope: &Scope, why: String) -> Vec<Key> {
        let Some(watch) = self.watches.get_mut(scope) else { return Vec::new() };
        match &watch.content {
            Content::Listed(_) => Vec::new(),
            Content::Unreadable(known) if *known == why => Vec::new(),
            _ => watch.fill(Content::Unreadable(why)),
        }
    }

    pub(super) fn give_up_waiting(&mut self, scope: &Scope) -> Vec<Key> {
        let watch = self.watches.get_mut(scope).filter(|it| matches!(it.content, Content::Loading));
        let why = "the API server has not answered a list of its kind";
        watch.map(|watch| watch.fill(Content::Unreadable(why.into()))).unwrap_or_default()
    }

    fn want(&mut self, scope: &Scope, key: &Key, holder: &Key) {
        let watch = self.watches.entry(scope.clone()).or_insert_with(|| {
            let full = format!(
                "too many kinds, ConfigMaps and Secrets are watched; the limit is \
                 {MAX_WATCHES_PER_NAMESPACE} for a namespace and {MAX_WATCHES} in all"
            );
            Watch { content: Content::Unreadable(full), wanted: HashMap::new(), running: None }
        });
        watch.wanted.entry(key.clone()).or_default().insert(holder.clone());
        if watch.running.is_none() {
            self.start_if_room(scope, holder.namespace());
        }
    }

    /// The watches that count against the same limits.
    fn alike(&self, scope: &Scope) -> impl Iterator<Item = (&Scope, &Watch)> {
        self.watches.iter().filter(|(it, _)| it.only.is_some() == scope.only.is_some())
    }

    fn start_if_room(&mut self, scope: &Scope, namespace: &str) -> bool {
        let running = || self.alike(scope).filter_map(|(_, watch)| watch.running.as_ref());
        let has_room = running().count() < MAX_WATCHES
            && running().filter(|(by, _)| by == namespace).count() < MAX_WATCHES_PER_NAMESPACE;
        if has_room && let Some(watch) = self.watches.get_mut(scope) {
            let stop = CancellationToken::new();
            watch.content = Content::Loading;
            watch.running = Some((namespace.into(), stop.clone().drop_guard()));
            self.to_start.push((scope.clone(), stop));
        }
        has_room
    }

    fn release(&mut self, scope: &Scope, key: &Key, holder: &Key) {
        let Some(watch) = self.watches.get_mut(scope) else { return };
        if let Some(holders) = watch.wanted.get_mut(key)
            && holders.remove(holder)
            && holders.is_empty()
        {
            watch.wanted.remove(key);
        }
        if watch.wanted.is_empty()
            && self.watches.remove(scope).is_some_and(|it| it.running.is_some())
        {
            self.start_one_that_waits(scope);
        }
    }

    fn start_one_that_waits(&mut self, ended: &Scope) {
        let mut by_namespace = HashMap::new();
        for (scope, watch) in self.alike(ended).filter(|(_, watch)| watch.running.is_none()) {
            for holder in watch.wanted.values().flatten() {
                by_namespace.entry(holder.namespace().to_owned()).or_insert_with(|| scope.clone());
            }
        }
        for (namespace, scope) in by_namespace {
            if self.start_if_room(&scope, &namespace) {
                return;
            }
        }
    }
}

impl Watch {
    fn fill(&mut self, content: Content) -> Vec<Key> {
        let was_loading = matches!(std::mem::replace(&mut self.content, content), Content::Loading);
        let holders = self.wanted.values().flatten().filter(|_| was_loading);
        self.wanted.keys().chain(holders).cloned().collect()
    }
}

fn name_of(key: &Key) -> Name {
    (key.namespace().into(), key.name().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(kind: &str, name: &str) -> [Reference; 1] {
        [core_reference(kind, None, name)]
    }

    #[test]
    fn another_namespaces_config_maps_and_secrets_are_not_watched_unless_shared() {
        let mut references = References { system_namespace: "system".into(), ..Default::default() };
        let named = [
            ("ConfigMap", "theirs"),
            ("Secret", "theirs"),
            ("Secret", "system"),
            ("ConfigMap", "system"),
        ];
        let named = named.map(|(kind, namespace)| core_reference(kind, Some(namespace), "x"));
        references.set(&Key::trigger("mine", "t"), &named);
        assert!(references.to_start.is_empty());
        references.set(&Key::broker("mine", "b"), &named);
        let [(scope, _)] = references.to_start.clone().try_into().unwrap();
        assert_eq!((&*scope.kind, scope.only), ("ConfigMap", Some(("system".into(), "x".into()))));
    }

    #[test]
    fn a_kind_is_watched_once_and_for_as_long_as_it_is_named() {
        let mut references = References::default();
        let holders = [Key::trigger("a", "t"), Key::trigger("b", "t")];
        holders.iter().for_each(|holder| references.set(holder, &named("Service", "s")));
        let [(_, stop)] = references.to_start.clone().try_into().unwrap();
        references.set(&holders[0], &[]);
        assert!(!stop.is_cancelled());
        references.set(&holders[1], &[]);
        assert!(stop.is_cancelled());
    }

    #[test]
    fn a_namespace_at_its_limit_waits_for_room_and_holds_up_no_other() {
        let mut references = References::default();
        let holder = |index: usize| Key::broker("greedy", &index.to_string());
        for index in 0..=MAX_WATCHES_PER_NAMESPACE {
            references.set(&holder(index), &named("ConfigMap", &index.to_string()));
        }
        let (last, modest) = (holder(MAX_WATCHES_PER_NAMESPACE), Key::broker("modest", "b"));
        references.set(&modest, &named("ConfigMap", "c"));
        assert!(references.is_loading(&modest));
        assert!(!references.is_loading(&last));
        let trigger = Key::trigger("greedy", "t");
        references.set(&trigger, &named("Service", "s"));
        assert!(references.is_loading(&trigger));
        references.set(&holder(0), &[]);
        assert!(references.is_loading(&last));
    }
}
