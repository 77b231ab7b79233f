//! The watch on the trust bundles of the system namespace.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, ResourceExt};
use serde_json::json;
use switchyard_telemetry::Throttle;

use super::cluster::Cluster;
use crate::key::Key;
use crate::reconcile::{Resources, TRUST_BUNDLE};

impl Cluster {
    pub(super) async fn watch_trust_bundles(self: Arc<Self>) {
        let namespace = &self.config.system_namespace;
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let labelled = watcher::Config::default().labels(&format!("{TRUST_BUNDLE}=true"));
        let ((listed, writer), throttle) = (reflector::store(), Throttle::new());
        let mut events = pin!(watcher::watcher(api, labelled).default_backoff().reflect(writer));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init | Event::InitApply(_)) => {}
                Ok(_) => {
                    let bundles = listed.state().into_iter().map(|it| {
                        (it.name_any(), json!({"data": it.data, "binaryData": it.binary_data}))
                    });
                    *self.trust_bundles.lock() = Some(bundles.collect());
                    self.changes().announce(vec![Key::new("", "configmaps", namespace, "")]);
                }
                Err(error) if throttle.allows() => {
                    tracing::warn!(%error, "cannot watch the trust bundles; trust stays as it is");
                }
                Err(_) => {}
            }
        }
    }
}
