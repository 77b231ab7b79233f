//! The watches on the ConfigMaps for telemetry. Each has its own, since Knative's namespace also
//! holds large ones that change often.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use serde_json::json;
use switchyard_telemetry::Throttle;

use super::cluster::Cluster;
use super::telemetry_configs::Place;
use crate::key::Key;
use crate::kinds::broker::KNATIVE_NAMESPACE;
use crate::runtime::Resources;
use crate::shared::observability::TELEMETRY_CONFIGS;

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
