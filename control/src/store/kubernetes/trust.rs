//! The watches on the trust bundles: the system namespace's and, beside Knative, its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::select_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, ResourceExt};
use serde_json::json;
use switchyard_telemetry::Throttle;

use super::cluster::Cluster;
use crate::key::Key;
use crate::kinds::broker::KNATIVE_NAMESPACE;
use crate::runtime::Resources;
use crate::shared::trust::TRUST_BUNDLE;

impl Cluster {
    pub(super) async fn watch_trust_bundles(self: Arc<Self>, with_knatives: bool) {
        let system = self.config.system_namespace.as_str();
        let mut unlisted = BTreeSet::from([system]);
        unlisted.extend(with_knatives.then_some(KNATIVE_NAMESPACE));
        let (mut stores, mut watches) = (Vec::new(), Vec::new());
        for &namespace in &unlisted {
            let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
            let labelled = watcher::Config::default().labels(&format!("{TRUST_BUNDLE}=true"));
            let (store, writer) = reflector::store();
            let events = watcher::watcher(api, labelled).default_backoff().reflect(writer);
            watches.push(events.map(move |event| (namespace, event)).boxed());
            stores.push(store);
        }
        let (mut events, throttle) = (select_all(watches), Throttle::new());
        while let Some((namespace, event)) = events.next().await {
            match event {
                Ok(Event::Init | Event::InitApply(_)) => {}
                Ok(_) => {
                    unlisted.remove(namespace);
                    if !unlisted.is_empty() {
                        continue;
                    }
                    let bundles = stores.iter().flat_map(|store| store.state()).map(|it| {
                        let name =
                            format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any());
                        (name, json!({"data": it.data, "binaryData": it.binary_data}))
                    });
                    *self.trust_bundles.lock() = Some(bundles.collect());
                    self.changes().announce(vec![Key::new("", "configmaps", system, "")]);
                }
                Err(error) if throttle.allows() => {
                    tracing::warn!(namespace, %error, "cannot watch the trust bundles; trust stays as it is");
                }
                Err(_) => {}
            }
        }
    }
}
