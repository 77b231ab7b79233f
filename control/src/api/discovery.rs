//! Which resources there are: our own, those that they usually refer to, and whatever is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use switchyard_resources::{GROUP, Kind, SOURCES_GROUP as SOURCES, is_namespaced};

use super::target::{Collection, api_version};
use crate::key::text;
use crate::store::standalone::Store;

/// Group, plural and kind of those that are not ours, each served at `v1`.
const BUILT_IN: [(&str, &str, &str); 9] = [
    ("", "configmaps", "ConfigMap"),
    ("", "events", "Event"),
    ("", "namespaces", "Namespace"),
    ("", "secrets", "Secret"),
    ("", "services", "Service"),
    (SERVING, "services", "Service"),
    (SOURCES, "apiserversources", "ApiServerSource"),
    (SOURCES, "containersources", "ContainerSource"),
    (SOURCES, "sinkbindings", "SinkBinding"),
];
const SERVING: &str = "serving.knative.dev";

/// Kinds by group, version and plural.
pub(super) struct Discovery(BTreeMap<(String, String, String), String>);

impl Discovery {
    pub(super) fn of(store: &Store) -> Self {
        let mut kinds = BTreeMap::new();
        let samples = store.read().samples();
        for (key, entry) in samples {
            let object = entry.value();
            let version = text(&object, "/apiVersion").rsplit('/').next().unwrap_or_default();
            let place = (key.group().into(), version.into(), key.plural().into());
            kinds.insert(place, text(&object, "/kind").into());
        }
        for (group, plural, kind) in BUILT_IN {
            kinds.insert((group.into(), "v1".into(), plural.into()), kind.into());
        }
        for kind in Kind::ALL {
            for (group, version) in kind.api_versions().iter().filter_map(|it| it.split_once('/')) {
                kinds.insert(
                    (group.into(), version.into(), kind.plural().into()),
                    kind.name().into(),
                );
            }
        }
        Self(kinds)
    }

    pub(super) fn kind_of(&self, collection: &Collection) -> &str {
        let mut kinds = self.0.iter();
        let found = kinds.find(|((g, _, p), _)| g == collection.group && p == collection.plural);
        found.map_or("", |(_, kind)| kind)
    }

    pub(super) fn api_versions(&self) -> impl Iterator<Item = String> {
        let all = self.0.keys().map(|(group, version, _)| api_version(group, version));
        all.collect::<BTreeSet<_>>().into_iter()
    }

    /// Plurals, each with its kind.
    pub(super) fn kinds(&self, group: &str, version: &str) -> Vec<(&str, &str)> {
        let members = self.0.iter().filter(|((g, v, _), _)| g == group && v == version);
        members.map(|((.., plural), kind)| (plural.as_str(), kind.as_str())).collect()
    }

    pub(super) fn groups(&self) -> Value {
        let names: BTreeSet<_> = self.0.keys().map(|(group, ..)| group).collect();
        let named = names.into_iter().filter(|name| !name.is_empty());
        let groups: Vec<_> = named.filter_map(|name| self.group(name)).collect();
        json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups})
    }

    pub(super) fn group(&self, name: &str) -> Option<Value> {
        let members = self.0.keys().filter(|(group, ..)| group == name);
        let versions: Vec<_> = (members.map(|(_, version, _)| version).collect::<BTreeSet<_>>())
            .into_iter()
            .map(|version| json!({"groupVersion": api_version(name, version), "version": version}))
            .collect();
        Some(json!({
            "apiVersion": "v1", "kind": "APIGroup", "name": name,
            "preferredVersion": versions.first()?, "versions": versions,
        }))
    }

    pub(super) fn resources(&self, group: &str, version: &str) -> Option<Value> {
        let mut resources = Vec::new();
        for (plural, kind) in self.kinds(group, version) {
            let namespaced = is_namespaced(&api_version(group, version), kind);
            resources.push(json!({
                "name": plural, "singularName": kind.to_lowercase(), "kind": kind,
                "namespaced": namespaced,
                "shortNames": short_names(group, plural), "categories": categories(group, plural),
                "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
            }));
            resources.push(json!({
                "name": format!("{plural}/status"), "singularName": "", "kind": kind,
                "namespaced": namespaced, "verbs": ["get", "patch", "update"],
            }));
        }
        (!resources.is_empty()).then(|| {
            json!({
                "apiVersion": "v1", "kind": "APIResourceList",
                "groupVersion": api_version(group, version), "resources": resources,
            })
        })
    }
}

fn short_names(group: &str, plural: &str) -> &'static [&'static str] {
    match (group, plural) {
        ("", "configmaps") => &["cm"],
        ("", "namespaces") => &["ns"],
        ("", "services") => &["svc"],
        (SERVING, "services") => &["kservice", "ksvc"],
        _ => &[],
    }
}

fn categories(group: &str, plural: &str) -> &'static [&'static str] {
    match (group, plural) {
        (GROUP, _) => &["all", "knative", "eventing"],
        (SERVING, _) => &["all", "knative", "serving"],
        (SOURCES, "kafkasources") => &["all", "knative", "eventing", "sources"],
        (SOURCES, _) => &["all", "knative", "sources"],
        ("", "services") => &["all"],
        _ => &[],
    }
}
