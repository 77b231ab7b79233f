//! A Broker in memory that shares no code with Switchyard, with at most one fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::routing::{get, post};
use serde_json::{Value, json};
use switchyard_conformance::Client;
use tokio::net::TcpListener;

use super::{Fault, api, routing};

/// An object's namespace, plural and name.
pub(super) type Key = (String, String, String);

pub(super) struct Fake {
    url: String,
    fault: Option<Fault>,
    pub(super) client: Client,
    pub(super) objects: Mutex<BTreeMap<Key, Value>>,
    /// Objects that an event has met, for the faults that lose the first.
    pub(super) warm: Mutex<BTreeSet<String>>,
    /// A namespace handles one event at a time, so that a fault always shows before a sentinel.
    pub(super) turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Fake {
    /// Serves the resource API and the ingress until the runtime ends, and returns their URL.
    pub(super) async fn start(fault: Option<Fault>) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let fake = Self {
            url: url.clone(),
            fault,
            client: Client::http1(),
            objects: Mutex::default(),
            warm: Mutex::default(),
            turns: Mutex::default(),
        };
        let mut router = Router::new().route("/to/{namespace}/{name}", post(routing::accept));
        for root in ["/api/v1", "/apis/eventing.knative.dev/v1"] {
            let collection = format!("{root}/namespaces/{{namespace}}/{{plural}}");
            let object = get(api::read).patch(api::patch).delete(api::delete);
            router = router.route(&format!("{collection}/{{name}}"), object);
            router = router.route(&collection, post(api::create));
        }
        tokio::spawn(axum::serve(listener, router.with_state(Arc::new(fake))).into_future());
        Ok(url)
    }

    pub(super) fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    /// An object with the status that it has now.
    pub(super) fn get(&self, namespace: &str, plural: &str, name: &str) -> Option<Value> {
        let key = (namespace.to_owned(), plural.to_owned(), name.to_owned());
        let mut object = self.objects.lock().unwrap().get(&key)?.clone();
        let (spec, mut status, mut problem) = (&object["spec"], json!({}), None);
        let sink = &spec["delivery"]["deadLetterSink"];
        if !sink.is_null() {
            status["deadLetterSinkUri"] = json!(self.resolve(namespace, sink));
            if status["deadLetterSinkUri"].is_null() && !self.has(Fault::ReadyWithoutASink) {
                problem = Some("SinkNotResolved");
            }
        }
        if plural == "brokers" {
            status["address"] = json!({ "url": format!("{}/to/{namespace}/{name}", self.url) });
        } else if plural == "triggers" {
            status["subscriberUri"] = json!(self.resolve(namespace, &spec["subscriber"]));
            if status["subscriberUri"].is_null() {
                problem = Some("SubscriberNotResolved");
            }
            let broker = self.get(namespace, "brokers", text(&spec["broker"]));
            if !broker.as_ref().is_some_and(is_ready) && !self.has(Fault::ReadyWithoutABroker) {
                problem = Some("BrokerNotReady");
            }
        }
        let reason = problem.filter(|_| !self.has(Fault::GivesNoReasons));
        let state = if problem.is_some() { "False" } else { "True" };
        status["conditions"] =
            json!([{ "type": "Ready", "status": state, "reason": reason, "message": problem }]);
        status["observedGeneration"] = object["metadata"]["generation"].clone();
        object["status"] = status;
        Some(object)
    }

    fn resolve(&self, namespace: &str, destination: &Value) -> Option<String> {
        let (reference, uri) = (&destination["ref"], text(&destination["uri"]));
        if reference.is_null() {
            return Some(uri.to_owned());
        }
        let plural = format!("{}s", text(&reference["kind"]).to_lowercase());
        let name = text(&reference["name"]);
        let object = self.get(namespace, &plural, name)?;
        Some(match plural.as_str() {
            "services" => format!("http://{name}.{namespace}.svc{uri}"),
            _ => format!("{}{uri}", object["status"]["address"]["url"].as_str()?),
        })
    }
}

pub(super) fn is_ready(object: &Value) -> bool {
    object["status"]["conditions"][0]["status"] == "True"
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
