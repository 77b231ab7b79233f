//! The audience of a destination that names none, and those that it may not name.

use switchyard_resources::{Kind, SERVICE_SUFFIX, audience_of};
use url::Url;

use crate::config::ControlConfig;
use crate::runtime::{Problem, Verdict};

/// Goes by the URL alone, so that it holds for a Broker that is made later.
pub(crate) fn own_audience(url: &Url, config: &ControlConfig) -> Option<String> {
    if is_brokers_host(url, config) {
        let mut labels = url.host_str()?.split('.');
        let name = labels.next()?.strip_suffix(SERVICE_SUFFIX)?;
        return Some(audience_of("Broker", labels.next()?, name));
    }
    let (kind, namespace, name) = named_by_path(url, config)?;
    Some(audience_of(kind.name(), namespace, name))
}

/// Goes by the URL alone, too.
pub(crate) fn is_own_broker(url: &Url, config: &ControlConfig) -> bool {
    is_brokers_host(url, config) || matches!(named_by_path(url, config), Some((Kind::Broker, ..)))
}

pub(crate) fn is_own_sink(url: &Url, config: &ControlConfig) -> bool {
    matches!(named_by_path(url, config), Some((Kind::KafkaSink, ..)))
}

/// The kind, namespace and name of what a path on our ingress leads to.
fn named_by_path<'a>(url: &'a Url, config: &ControlConfig) -> Option<(Kind, &'a str, &'a str)> {
    let ingress = config.ingress_urls().find(|ingress| is_same_port(url, ingress))?;
    let rest = url.path().strip_prefix(ingress.path().trim_end_matches('/'))?.strip_prefix('/')?;
    match Vec::from_iter(rest.trim_end_matches('/').split('/'))[..] {
        [namespace, name] => Some((Kind::Broker, namespace, name)),
        [namespace, "kafkasinks", name] => Some((Kind::KafkaSink, namespace, name)),
        _ => None,
    }
}

/// Whoever chooses both address and audience can spend the sender's token at that audience. So
/// another namespace may choose only one of its own, which Knative writes `GROUP/KIND/NS/NAME`.
pub(crate) fn check_chosen_by(namespace: &str, audience: Option<&str>, remedy: &str) -> Verdict {
    let Some(audience) = audience else { return Ok(()) };
    if matches!(Vec::from_iter(audience.split('/'))[..], [_, _, owner, _] if owner == namespace) {
        return Ok(());
    }
    let message =
        format!("namespace {namespace} asks for a token whose audience is not its own; {remedy}");
    Err(Problem::new("ForeignAudience", message))
}

/// A token for the admin API or the API server would let a subscriber act as the sender's account.
/// The API server's other audiences are known only once it is asked for a token.
pub(crate) fn check_not_reserved(audience: &str, config: &ControlConfig) -> Verdict {
    let host = audience.strip_prefix("https://").unwrap_or(audience).trim_end_matches('/');
    let is_api_server = host.strip_prefix("kubernetes.default").is_some_and(|rest| {
        matches!(rest, "" | ".svc") || rest.strip_prefix(".svc.") == Some(&config.cluster_domain)
    });
    if is_api_server || audience == config.admin_audience {
        Err(reserved(audience))
    } else {
        Ok(())
    }
}

pub(crate) fn reserved(audience: &str) -> Problem {
    let message = format!("the audience {audience:?} is that of the admin API or of Kubernetes");
    Problem::new("ReservedAudience", message)
}

fn is_same_port(url: &Url, ingress: &Url) -> bool {
    let loopback = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    (url.host() == ingress.host() || (loopback(url) && loopback(ingress)))
        && url.port_or_known_default() == ingress.port_or_known_default()
}

/// Whether the URL has the form of a Broker's own host name.
fn is_brokers_host(url: &Url, config: &ControlConfig) -> bool {
    let labels: Vec<_> = url.host_str().unwrap_or_default().splitn(4, '.').collect();
    let [service, _namespace, "svc", domain @ ..] = &labels[..] else { return false };
    service.ends_with(SERVICE_SUFFIX)
        && domain.iter().all(|domain| domain.trim_end_matches('.') == config.cluster_domain)
        && url.path() == "/"
}
