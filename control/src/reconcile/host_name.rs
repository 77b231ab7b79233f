//! A Broker's address under a host name of its own, once the Service for it exists.

use switchyard_resources::{Broker, Condition, SERVICE_SUFFIX, host_service};
use url::Url;

use super::destination::{Lookup, core_reference};
use super::status::{Problem, Verdict, condition};
use crate::ControlConfig;
use crate::key::Key;

const HOST_NAME_READY: &str = "HostNameReady";

/// What became of a Broker's wish for a host name.
pub(super) struct HostName {
    pub(super) url: Option<String>,
    pub(super) condition: Condition,
}

impl Lookup<'_> {
    pub(super) fn host_name(&mut self, broker: &Broker) -> Option<HostName> {
        let service = host_service(&broker.metadata)?;
        if self.config.kubernetes.is_none() {
            let message = "a Broker's Service is made only in Kubernetes";
            let note = Condition::failed(HOST_NAME_READY, "Standalone", message);
            let condition = Condition { severity: "Info".into(), ..note };
            return Some(HostName { url: None, condition });
        }
        let url = self.service_url(broker, &service);
        let mut condition = condition(HOST_NAME_READY, &url);
        // A new Broker is first Ready with the address it asked for. One that is in use stays Ready.
        if url.is_err() && broker.status.conditions.is_ready() {
            condition = condition.warning();
        }
        Some(HostName { url: url.ok(), condition })
    }

    fn service_url(&mut self, broker: &Broker, name: &str) -> Verdict<String> {
        let namespace = &broker.metadata.namespace;
        let uid = self.resources.own_uid(&Key::broker(namespace, &broker.metadata.name));
        let uid = uid.as_deref().unwrap_or(&broker.metadata.uid);
        let awaited =
            || Problem::pending("WaitingForService", format!("Service {name} is not made yet"));
        let service = self
            .referred(&core_reference("Service", None, name), namespace)?
            .ok_or_else(awaited)?;
        let mut owners = service["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if !owners.any(|owner| owner["uid"] == uid) {
            let message = format!("Service {name} exists and does not belong to this Broker");
            return Err(Problem::new("ServiceNameTaken", message));
        }
        let ingress = &self.config.ingress_url;
        let port = ingress.port().map(|port| format!(":{port}")).unwrap_or_default();
        let domain = &self.config.cluster_domain;
        Ok(format!("{}://{name}.{namespace}.svc.{domain}{port}", ingress.scheme()))
    }
}

/// Whether the URL has the form of a Broker's own host name.
pub(super) fn is_brokers_host(url: &Url, config: &ControlConfig) -> bool {
    let labels: Vec<_> = url.host_str().unwrap_or_default().splitn(4, '.').collect();
    let [service, _namespace, "svc", domain @ ..] = &labels[..] else { return false };
    service.ends_with(SERVICE_SUFFIX)
        && domain.iter().all(|domain| domain.trim_end_matches('.') == config.cluster_domain)
        && url.path() == "/"
}
