//! Resolving a destination to a URL.

pub(crate) mod addresses;
pub(crate) mod audience;
pub(crate) mod delivery;
mod service;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::Value;
use switchyard_model::{Endpoint, Shared, Uid};
use switchyard_resources::{
    Addressable, Condition, ConditionStatus, Conditions, Destination, Kind, READY, Reference,
};
use url::Url;

use self::addresses::{Addresses, broker_url, sink_url};
use self::audience::{
    check_chosen_by, check_not_reserved, is_own_broker, is_own_sink, own_audience,
};
use self::service::service_url;
use crate::config::http_url;
use crate::key::{Key, text};
use crate::runtime::{Dependency, Lookup, Problem, Verdict, condition};

/// It goes into every token, and so into a header.
const MAX_AUDIENCE_BYTES: usize = 1024;
/// Of a URL, or of certificates, in a status. Any number of objects may show the same ones.
const MAX_SHOWN_BYTES: usize = 8 * 1024;

pub(crate) struct Resolved {
    pub(crate) endpoint: Endpoint,
    pub(crate) audience: Option<String>,
}

/// A subscriber. `owner` is the namespace of the object that holds the destination.
pub(crate) fn resolve(
    lookup: &Lookup,
    destination: &Destination,
    owner: &str,
) -> Verdict<Resolved> {
    let resolved = locate(lookup, destination, owner);
    // Its sender then holds, where attempts would use up the retries.
    if let Some(reference) = &destination.reference
        && (resolved.is_ok() || reference.namespace_or(owner) == owner)
    {
        check_sink(lookup, reference, owner)?;
    }
    resolved
}

/// The cause stays in the sink's status, which may be in another namespace.
fn check_sink(lookup: &Lookup, reference: &Reference, owner: &str) -> Verdict {
    let key = Key::referred(reference, owner);
    if !key.is(Kind::KafkaSink) || lookup.is_foreign(&key) {
        return Ok(());
    }
    let sink = lookup.referred(reference, owner)?.unwrap_or_default();
    let conditions = Conditions::deserialize(&sink["status"]["conditions"]).unwrap_or_default();
    let what = format!("KafkaSink {}/{}", key.namespace(), key.name());
    match conditions.get(READY) {
        Some(ready) if ready.status == ConditionStatus::False => {
            let reason = (key.namespace() == owner).then(|| format!(" ({})", ready.reason));
            let message = format!("{what} is not ready{}", reason.unwrap_or_default());
            Err(Problem::new("KafkaSinkNotReady", message))
        }
        // It may have the address that Knative gave it.
        _ if !sink.is_null() && routed_sink(lookup, &key, &sink).is_none() => {
            Err(Problem::pending("KafkaSinkNotReady", format!("{what} is being set up")))
        }
        _ => Ok(()),
    }
}

/// The UID of the object at `key`, if that is a sink with a route.
fn routed_sink(lookup: &Lookup, key: &Key, object: &Value) -> Option<Uid> {
    let route = lookup.table.sinks().get(text(object, "/metadata/uid"));
    route.filter(|_| key.is(Kind::KafkaSink)).map(|route| route.uid.clone())
}

/// The object of this kind that a destination names, if events can be handed to it directly.
/// Another namespace's is reached by its URL, as by any other sender.
pub(super) fn direct_target(destination: &Destination, owner: &str, kind: Kind) -> Option<Key> {
    let key = Key::referred(destination.reference.as_ref()?, owner);
    (key.is(kind) && key.namespace() == owner && given(&destination.uri).is_none()).then_some(key)
}

fn direct_sink(lookup: &Lookup, destination: &Destination, owner: &str) -> Option<Uid> {
    let key = direct_target(destination, owner, Kind::KafkaSink)?;
    routed_sink(lookup, &key, &lookup.peek(&key)?)
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn locate(lookup: &Lookup, destination: &Destination, owner: &str) -> Verdict<Resolved> {
    let ca_certs = given(&destination.ca_certs);
    let (target, relative) = match &destination.reference {
        Some(reference) => (
            visible_address(lookup, reference, owner, ca_certs.is_some())?,
            given(&destination.uri),
        ),
        None => (Addressable { url: destination.uri.clone(), ..Default::default() }, None),
    };
    let invalid = |message| Problem::new("InvalidAddress", message);
    let mut text = target.url.unwrap_or_default();
    let mut url = http_url(&text).map_err(invalid)?;
    if let Some(relative) = relative {
        url = url.join(relative).map_err(|error| invalid(format!("its uri: {error}")))?;
    }
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    (lookup.config.address_policy.check_unresolved(host, port.unwrap_or_default()))
        .map_err(|refused| Problem::new("AddressRefused", refused.to_string()))?;
    // Knative shows a bare host with no slash after it. All else is shown as it is sent.
    if url.as_str().strip_suffix('/') != Some(&text) {
        text = url.to_string();
    }
    let checked = |pem: &str| lookup.certificates.get(pem.as_bytes(), || certificates(pem));
    let ca_certs = ca_certs.or(given(&target.ca_certs)).map(checked).transpose()?;
    let (own_broker, sink) =
        (is_own_broker(&url, &lookup.config), direct_sink(lookup, destination, owner));
    let authenticates = lookup.config.authorization.is_some();
    let audience = (given(&destination.audience).or(given(&target.audience)).map(String::from))
        .or_else(|| own_audience(&url, &lookup.config).filter(|_| authenticates));
    if audience.as_ref().is_some_and(|audience| audience.len() > MAX_AUDIENCE_BYTES) {
        return Err(invalid(format!("its audience is longer than {MAX_AUDIENCE_BYTES} bytes")));
    }
    let token_for = audience.clone().filter(|_| authenticates);
    let chooser = destination.reference.as_ref().map_or(owner, |it| it.namespace_or(owner));
    if chooser != owner && given(&destination.audience).is_none() {
        check_chosen_by(chooser, token_for.as_deref(), "set `audience` beside the ref")?;
    }
    token_for.as_deref().map_or(Ok(()), |it| check_not_reserved(it, &lookup.config))?;
    let own_sink = is_own_sink(&url, &lookup.config);
    let endpoint = Endpoint {
        url: text.as_str().into(),
        ca_certs,
        own_broker,
        own_sink,
        sink,
        audience: token_for,
    };
    Ok(Resolved { endpoint, audience })
}

/// A dead-letter sink. One that is failing holds up nobody, since the store stands in for it.
pub(crate) fn resolve_optional(
    lookup: &Lookup,
    destination: Option<&Destination>,
    owner: &str,
) -> Verdict<Option<Resolved>> {
    destination.map(|destination| locate(lookup, destination, owner)).transpose()
}

/// Of another namespace's object, tells only where it can be reached, or that it cannot.
fn visible_address(
    lookup: &Lookup,
    reference: &Reference,
    owner: &str,
    tls: bool,
) -> Verdict<Addressable> {
    let (found, namespace) =
        (address(lookup, reference, owner, tls), reference.namespace_or(owner));
    if namespace == owner || found.as_ref().is_err_and(|it| it.reason == Lookup::NOT_READABLE) {
        return found;
    }
    let is_public = |address: &Addressable| {
        let url = http_url(address.url.as_deref().unwrap_or_default());
        url.is_ok_and(|url| url.username().is_empty() && url.password().is_none())
    };
    found.ok().filter(is_public).ok_or_else(|| {
        let what = format!("{} {namespace}/{}", reference.kind, reference.name);
        let message = format!("{what} does not exist, or has no address that others may use");
        Problem::new("DestinationNotFound", message)
    })
}

fn address(lookup: &Lookup, reference: &Reference, owner: &str, tls: bool) -> Verdict<Addressable> {
    let Reference { kind, name, .. } = reference;
    let namespace = reference.namespace_or(owner);
    let key = Key::referred(reference, owner);
    let at = |url| Ok(Addressable { url: Some(url), ..Default::default() });
    let what = format!("{kind} {namespace}/{name}");
    // Not looked up, or the reason would tell whether another namespace has one of that name.
    if key.is_secret() || key.is_core("configmaps") {
        return Err(Problem::new("NotAddressable", format!("a {kind} has no address")));
    }
    if key.is_core("services") {
        if let Some(url) = flagged_service(lookup, namespace, name) {
            return at(url.to_string());
        }
        let hint = match lookup.config.kubernetes {
            Some(_) => format!("{what} does not exist"),
            None => format!("{what} does not exist, and no --service names it"),
        };
        let service = (lookup.referred(reference, owner)?)
            .ok_or_else(|| Problem::new("ServiceNotFound", hint))?;
        let host = format!("{name}.{namespace}.svc.{}", lookup.config.cluster_domain);
        return at(service_url(&service, &host, tls)?);
    }
    if key.is(Kind::KafkaSink) {
        lookup.depend_on(Dependency::Status(key.clone()));
    }
    let is_broker = key.is(Kind::Broker) && !lookup.is_foreign(&key);
    let object = (lookup.referred(reference, owner)?)
        .ok_or_else(|| Problem::new("DestinationNotFound", format!("{what} does not exist")))?;
    // A Broker's status may be a batch behind its route.
    if is_broker && lookup.table.broker_named(namespace, name).is_some() {
        let own = Addresses::new(&lookup.config, None, |base| broker_url(base, namespace, name));
        return own.chosen(reference.address.as_deref(), &what);
    }
    if routed_sink(lookup, &key, &object).is_some() {
        let own = Addresses::new(&lookup.config, None, |base| sink_url(base, &key));
        return own.chosen(reference.address.as_deref(), &what);
    }
    let wanted = reference.address.as_deref().filter(|name| !name.is_empty());
    chosen_address(&object["status"], wanted).filter(|_| !is_broker).ok_or_else(|| {
        let named = wanted.map(|name| format!(" named {name:?}")).unwrap_or_default();
        Problem::new("NotAddressable", format!("{what} has no address{named} in its status"))
    })
}

fn flagged_service<'a>(lookup: &'a Lookup, namespace: &str, name: &str) -> Option<&'a Url> {
    let services = &lookup.config.services;
    let find =
        |scope| services.iter().rfind(|it| it.name == name && it.namespace.as_deref() == scope);
    find(Some(namespace)).or_else(|| find(None)).map(|service| &service.url)
}

fn chosen_address(status: &Value, name: Option<&str>) -> Option<Addressable> {
    let mut addresses =
        status["addresses"].as_array().into_iter().flatten().chain([&status["address"]]);
    let address = addresses.find(|address| name.is_none_or(|name| address["name"] == name))?;
    Addressable::deserialize(address).ok().filter(|address| address.url.is_some())
}

fn certificates(pem: &str) -> Verdict<Shared<str>> {
    let invalid = |cause: String| Problem::new("InvalidCACerts", format!("CACerts: {cause}"));
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        let certificate = certificate.map_err(|error| invalid(format!("not PEM: {error}")))?;
        roots.add(certificate).map_err(|error| invalid(error.to_string()))?;
    }
    if roots.is_empty() { Err(invalid("holds no PEM certificate".into())) } else { Ok(pem.into()) }
}

/// A URL without its path, which may be a secret too.
pub(crate) fn public_part(url: &str) -> String {
    Url::parse(url).map(|url| url.origin().ascii_serialization() + "/").unwrap_or_default()
}

/// The URL, certificates and audience that a status shows: none while unresolved.
pub(crate) fn shown(
    resolved: Option<&Resolved>,
) -> (Option<String>, Option<String>, Option<String>) {
    let Some(Resolved { endpoint, audience }) = resolved else { return (None, None, None) };
    let url = endpoint.url.to_string();
    let url = if url.len() > MAX_SHOWN_BYTES { public_part(&url) } else { url };
    let ca_certs = endpoint.ca_certs.as_deref().filter(|pem| pem.len() <= MAX_SHOWN_BYTES);
    (Some(url), ca_certs.map(Into::into), audience.clone())
}

/// Whether a destination is resolved, and whether [`shown`] leaves some of it out.
pub(crate) fn resolved_condition(
    kind: &str,
    verdict: Result<Option<&Resolved>, &Problem>,
) -> Condition {
    let is_cut = |Resolved { endpoint, .. }: &Resolved| {
        let certificates = endpoint.ca_certs.as_deref().map_or(0, str::len);
        certificates.max(endpoint.url.to_string().len()) > MAX_SHOWN_BYTES
    };
    if !verdict.is_ok_and(|resolved| resolved.is_some_and(is_cut)) {
        return condition(kind, &verdict.map_err(Problem::clone));
    }
    let message = format!(
        "the destination is used whole, but a status shows no CACerts of over {MAX_SHOWN_BYTES} \
         bytes, and only the host of so long a URL"
    );
    Condition::ok(kind).because("TooLargeToShow", message)
}
