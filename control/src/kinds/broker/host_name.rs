//! A Broker's address under a host name of its own, once the Service for it exists.

use switchyard_resources::{Broker, Condition, host_service};

use crate::key::Key;
use crate::runtime::{Lookup, Problem, Verdict, condition, core_reference};

const HOST_NAME_READY: &str = "HostNameReady";

/// What became of a Broker's wish for a host name.
pub(super) struct HostName {
    pub(super) url: Option<String>,
    pub(super) condition: Condition,
}

pub(super) fn host_name(lookup: &Lookup, broker: &Broker) -> Option<HostName> {
    let service = host_service(&broker.metadata)?;
    if lookup.config.kubernetes.is_none() {
        let message = "a Broker's Service is made only in Kubernetes";
        let note = Condition::failed(HOST_NAME_READY, "Standalone", message);
        let condition = Condition { severity: "Info".into(), ..note };
        return Some(HostName { url: None, condition });
    }
    let url = service_url(lookup, broker, &service);
    let mut condition = condition(HOST_NAME_READY, &url);
    // A new Broker is first Ready with the address it asked for. One that is in use stays Ready.
    if url.is_err() && broker.status.conditions.is_ready() {
        condition = condition.warning();
    }
    Some(HostName { url: url.ok(), condition })
}

fn service_url(lookup: &Lookup, broker: &Broker, name: &str) -> Verdict<String> {
    let namespace = &broker.metadata.namespace;
    let uid = lookup.own_uid(&Key::broker(namespace, &broker.metadata.name));
    let uid = uid.as_deref().unwrap_or(&broker.metadata.uid);
    let awaited =
        || Problem::pending("WaitingForService", format!("Service {name} is not made yet"));
    let service =
        lookup.referred(&core_reference("Service", None, name), namespace)?.ok_or_else(awaited)?;
    let mut owners = service["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    if !owners.any(|owner| owner["uid"] == uid) {
        let message = format!("Service {name} exists and does not belong to this Broker");
        return Err(Problem::new("ServiceNameTaken", message));
    }
    let ingress = &lookup.config.ingress_url;
    let port = ingress.port().map(|port| format!(":{port}")).unwrap_or_default();
    let domain = &lookup.config.cluster_domain;
    Ok(format!("{}://{name}.{namespace}.svc.{domain}{port}", ingress.scheme()))
}
