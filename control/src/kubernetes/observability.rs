//! The watches on the ConfigMaps for telemetry. Each has its own, since Knative's namespace also
//! holds large ones that change often.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use serde_json::{Value, json};
use switchyard_telemetry::Throttle;

use super::cluster::Cluster;
use crate::key::Key;
use crate::reconcile::{KNATIVE_NAMESPACE, Resources, TELEMETRY_CONFIGS, TelemetryConfigs};

/// The `data` of each by its place and name, once it has been looked for.
pub(super) type Listed = HashMap<(Place, &'static str), Option<Value>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    System,
    Knative,
}

/// One in the system namespace hides Knative's of the same name.
pub(super) fn in_force(listed: &Listed) -> Option<TelemetryConfigs> {
    let mut configs = TelemetryConfigs::new();
    for name in TELEMETRY_CONFIGS {
        let data = match listed.get(&(Place::System, name))? {
            None => listed.get(&(Place::Knative, name))?,
            own => own,
        };
        configs.extend(data.clone().map(|data| (name, data)));
    }
    Some(configs)
}

impl Cluster {
    pub(super) fn watch_telemetry_configs(self: &Arc<Self>) {
        for place in [Place::System, Place::Knative] {
            for name in TELEMETRY_CONFIGS {
                self.spawn(self.clone().watch_telemetry_config(place, name));
            }
        }
    }

    async fn watch_telemetry_config(self: Arc<Self>, place: Place, name: &'static str) {
        static FAILURES: Throttle = Throttle::new();
        let system = &self.config.system_namespace;
        let namespace = if place == Place::System { system.as_str() } else { KNATIVE_NAMESPACE };
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let named = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let (listed, writer) = reflector::store();
        let mut events = pin!(watcher::watcher(api, named).default_backoff().reflect(writer));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init | Event::InitApply(_)) => {}
                Ok(_) => {
                    let data = listed.state().first().map(|it| json!(it.data));
                    self.telemetry_configs.lock().insert((place, name), data);
                    self.changes().announce(vec![Key::new("", "configmaps", system, "")]);
                }
                Err(error) if FAILURES.allows() => {
                    tracing::warn!(%error, "cannot watch {namespace}/{name}; telemetry stays as it is");
                }
                Err(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knatives_count_where_the_system_namespace_has_none() {
        let [first, second, third] = TELEMETRY_CONFIGS;
        let mut listed = Listed::from([
            ((Place::System, first), Some(json!("ours"))),
            ((Place::Knative, first), Some(json!("hidden"))),
            ((Place::System, second), None),
            ((Place::Knative, second), Some(json!("theirs"))),
            ((Place::System, third), None),
        ]);
        assert_eq!(in_force(&listed), None);
        listed.insert((Place::Knative, third), None);
        let expected = [(first, json!("ours")), (second, json!("theirs"))];
        assert_eq!(in_force(&listed), Some(expected.into()));
    }
}
