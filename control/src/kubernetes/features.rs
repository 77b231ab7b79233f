//! The watch on Knative's `config-features`.

use kube::runtime::watcher;
use kube::{Api, Client};
use switchyard_routing::Routes;
use switchyard_telemetry::Throttle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::calls::{Retries, Seen, follow};
use super::kinds::api_resource;
use super::raw::{Parts, parsed};
use crate::features::Features;
use crate::reconcile::KNATIVE_NAMESPACE;

const NAME: &str = "config-features";

#[derive(Clone, Copy)]
enum Found {
    NotYet,
    Absent,
    Present(Features),
}

pub(super) struct FeatureWatch {
    pub(super) in_force: Features,
    found: watch::Receiver<Found>,
    _watching: AbortOnDropHandle<()>,
}

impl FeatureWatch {
    /// Waits until the ConfigMap has been looked for: a route made before might be too open.
    pub(super) async fn start(client: Client, routes: &Routes) -> Self {
        let (publish, mut found) = watch::channel(Found::NotYet);
        let _watching = AbortOnDropHandle::new(tokio::spawn(keep_current(client, publish)));
        let first = found.wait_for(|it| !matches!(it, Found::NotYet)).await.map(|it| *it);
        let in_force = match first {
            Ok(Found::Present(features)) => features,
            // Uninstalling Knative must not let everyone in.
            _ => Features::stored_in(&routes.current()),
        };
        if in_force != Features::default() {
            let is_present = matches!(first, Ok(Found::Present(_)));
            let source = if is_present { "following" } else { "keeping to the last contents of" };
            tracing::info!(?in_force, "{source} {KNATIVE_NAMESPACE}/{NAME}");
        }
        Self { in_force, found, _watching }
    }

    /// As in Knative, deleting the ConfigMap changes nothing.
    pub(super) async fn changed(&mut self) {
        let differs = |it: &Found| matches!(it, Found::Present(new) if *new != self.in_force);
        drop(self.found.wait_for(differs).await);
    }
}

async fn keep_current(client: Client, publish: watch::Sender<Found>) {
    let (mut retries, throttle) = (Retries::new(), Throttle::new());
    let resource = api_resource("v1", "ConfigMap", "configmaps");
    loop {
        let api = Api::namespaced_with(client.clone(), KNATIVE_NAMESPACE, &resource);
        let named = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
        let read = |parts: Parts| Found::Present(Features::read(&parsed(parts.data.as_deref())));
        let error = follow(api, named, read, |seen| {
            publish.send_replace(match seen {
                Seen::All(mut all) => all.pop().unwrap_or(Found::Absent),
                Seen::Changed(found) | Seen::Deleted(found) => found,
            });
        })
        .await;
        if error.code != Some(410) && throttle.allows() {
            let effect = match *publish.borrow() {
                Found::NotYet => "nothing is reconciled until it is known who may send",
                _ => "its last settings hold",
            };
            tracing::warn!(%error, "cannot watch {KNATIVE_NAMESPACE}/{NAME}; {effect}");
        }
        retries.pause().await;
    }
}
