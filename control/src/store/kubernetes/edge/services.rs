//! The Service that gives a Broker a host name in its own namespace.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use switchyard_resources::{HOST_NAME, Kind, SERVICE_SUFFIX, host_service};
use switchyard_telemetry::Throttle;
use tokio::time::Instant;

use super::events::{Notice, record};
use super::seen::Seen;
use super::{Latest, next};
use crate::config::ControlConfig;
use crate::key::Key;
use crate::store::kubernetes::calls::call;
use crate::store::kubernetes::paths::owner_reference;

/// Marks the Services that Switchyard made. No other is changed or deleted.
const SERVICE_LABEL: &str = "switchyard.dev/broker-uid";
const WRITES_PER_ROUND: usize = 10;
/// After the API server refuses a Broker's Service.
const RETRY_AFTER: Duration = Duration::from_secs(15);

static WATCH_FAILURES: Throttle = Throttle::new();

enum Step {
    Create(Box<Service>),
    Redirect(String),
    /// Only the Service with this UID.
    Delete(Option<String>),
}

pub(super) async fn run(client: &Client, config: &ControlConfig, latest: Latest) {
    let (made, writer) = reflector::store();
    let ours = watcher::Config::default().labels(SERVICE_LABEL);
    let changes = watcher(Api::<Service>::all(client.clone()), ours).default_backoff();
    let following = changes.reflect(writer).for_each(|change| {
        if let Err(error) = change
            && WATCH_FAILURES.allows()
        {
            tracing::warn!(%error, "cannot watch the Services of Brokers");
        }
        std::future::ready(())
    });
    let ingress = config.ingress_url.host_str().unwrap_or_default();
    tokio::join!(following, keep_in_line(client, ingress, &made, latest));
}

async fn keep_in_line(client: &Client, ingress: &str, made: &Store<Service>, mut latest: Latest) {
    if made.wait_until_ready().await.is_err() {
        return;
    }
    let mut refused = HashMap::<String, Instant>::new();
    while let Some(objects) = next(&mut latest).await {
        refused.retain(|_, at| at.elapsed() < RETRY_AFTER);
        let mut due = Vec::new();
        for (key, broker) in objects.iter() {
            if !key.is(Kind::Broker) || refused.contains_key(&broker.metadata.uid) {
                continue;
            }
            let present = made.get(&ObjectRef::new(&name_of(key)).within(key.namespace()));
            due.extend(step(broker, present.as_deref(), ingress).map(|step| (key, broker, step)));
        }
        due.truncate(WRITES_PER_ROUND);
        for (key, broker, step) in due {
            let Err(error) = call(take(client, key, step)).await else { continue };
            // Any answer, even a webhook's 500, may concern this namespace alone.
            if matches!(error.code, None | Some(429)) {
                break;
            }
            refused.insert(broker.metadata.uid.clone(), Instant::now());
            // The Service has gone meanwhile, or its name is taken, which the status tells.
            if matches!(error.code, Some(404 | 409)) {
                continue;
            }
            let message = format!("Service {}: {error}", name_of(key));
            let notice = Notice { warning: true, reason: "ServiceRefused".into(), message };
            record(client, key, broker, notice).await;
        }
    }
}

fn name_of(broker: &Key) -> String {
    format!("{}{SERVICE_SUFFIX}", broker.name())
}

/// The Service of a deleted Broker is left to the garbage collector, unless a namesake needs it.
fn step(broker: &Seen, present: Option<&Service>, ingress: &str) -> Option<Step> {
    let metadata = &broker.metadata;
    let Some(service) = present else {
        let name = host_service(metadata)?;
        return Some(Step::Create(Box::new(alias(broker, name, ingress))));
    };
    let is_own = service.owner_references().iter().any(|owner| owner.uid == metadata.uid);
    // A slip in the annotation does not take the name from those who send to it.
    if !is_own || matches!(metadata.annotation(HOST_NAME), None | Some("false")) {
        return Some(Step::Delete(service.uid()));
    }
    let target = service.spec.as_ref().and_then(|spec| spec.external_name.as_deref());
    (target != Some(ingress)).then(|| Step::Redirect(ingress.to_owned()))
}

fn alias(broker: &Seen, name: String, ingress: &str) -> Service {
    let owner = owner_reference(Kind::Broker, &broker.metadata.name, &broker.metadata.uid);
    Service {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some([(SERVICE_LABEL.into(), broker.metadata.uid.clone())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            type_: Some("ExternalName".into()),
            external_name: Some(ingress.into()),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

async fn take(client: &Client, broker: &Key, step: Step) -> kube::Result<()> {
    let services = Api::<Service>::namespaced(client.clone(), broker.namespace());
    let name = name_of(broker);
    match step {
        Step::Create(service) => services.create(&PostParams::default(), &service).await.map(drop),
        Step::Redirect(host) => {
            let patch = json!({"spec": {"type": "ExternalName", "externalName": host}});
            services.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
        }
        Step::Delete(uid) => {
            let only = Preconditions { uid, resource_version: None };
            services.delete(&name, &DeleteParams::default().preconditions(only)).await.map(drop)
        }
    }
}
