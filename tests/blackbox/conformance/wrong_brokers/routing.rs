//! The fake's data plane. It forwards an event in the content mode in which it came.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use switchyard_conformance::{Event, Message, Response};

use super::Fault;
use super::fake::{Fake, is_ready, text};

pub(super) async fn accept(
    State(fake): State<Arc<Fake>>,
    Path((namespace, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let Some(broker) = fake.get(&namespace, "brokers", &name) else { return StatusCode::NOT_FOUND };
    let message = Message { headers, body };
    if fake.has(Fault::BrokerReadyTooEarly) && fake.warm.lock().unwrap().insert(name) {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    if Event::read(&message).is_err() && !fake.has(Fault::AcceptsAnything) {
        return StatusCode::BAD_REQUEST;
    }
    let turn = fake.turns.lock().unwrap().entry(namespace.clone()).or_default().clone();
    let mut pending = fake.deliveries(&namespace, &broker, &message);
    tokio::spawn(async move {
        let _turn = turn.lock().await;
        while let Some((trigger, message)) = pending.pop_front() {
            if let Some(reply) = fake.deliver(&broker, &trigger, message).await {
                pending.extend(fake.deliveries(&namespace, &broker, &reply));
            }
        }
    });
    StatusCode::ACCEPTED
}

impl Fake {
    /// Each Trigger that gets the message, with what it gets. What is no event goes nowhere.
    fn deliveries(
        &self,
        namespace: &str,
        broker: &Value,
        message: &Message,
    ) -> VecDeque<(Value, Message)> {
        let Ok(event) = Event::read(message) else { return VecDeque::new() };
        let keys: Vec<_> = self.objects.lock().unwrap().keys().cloned().collect();
        let (mut deliveries, mut subscribers) = (VecDeque::new(), BTreeSet::new());
        for (.., name) in keys.into_iter().filter(|key| key.0 == namespace && key.1 == "triggers") {
            let Some(trigger) = self.get(namespace, "triggers", &name) else { continue };
            let spec = &trigger["spec"];
            let ours =
                spec["broker"] == broker["metadata"]["name"] || self.has(Fault::MixesBrokers);
            if !(ours && is_ready(&trigger) && self.passes(&spec["filter"]["attributes"], &event)) {
                continue;
            }
            let cold =
                self.has(Fault::TriggerReadyTooEarly) && self.warm.lock().unwrap().insert(name);
            let first_there = subscribers.insert(spec["subscriber"].to_string());
            if cold || (self.has(Fault::MergesDeliveries) && !first_there) {
                continue;
            }
            if self.has(Fault::DeliversTwice) {
                deliveries.push_back((trigger.clone(), self.outgoing(message)));
            }
            deliveries.push_back((trigger, self.outgoing(message)));
        }
        deliveries
    }

    fn passes(&self, filter: &Value, event: &Event) -> bool {
        let holds = |(name, wanted): (&String, &Value)| match (event.attribute(name), text(wanted))
        {
            (None, "") => self.has(Fault::EmptyValueMatchesAbsence),
            (None, _) => false,
            (Some(_), "") => true,
            (Some(value), wanted) if self.has(Fault::FiltersIgnoreCase) => {
                value.eq_ignore_ascii_case(wanted)
            }
            (Some(value), wanted) => value == wanted,
        };
        self.has(Fault::IgnoresFilters) || filter.as_object().into_iter().flatten().all(holds)
    }

    fn outgoing(&self, received: &Message) -> Message {
        let kept = received.headers.iter().filter(|(name, _)| {
            name.as_str().starts_with("ce-") || name.as_str() == "content-type"
        });
        let headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut message = Message { headers, body: received.body.clone() };
        if self.has(Fault::ChangesData) && received.header("content-type") == Some("text/plain") {
            message.body = received.text().trim().to_owned().into();
        }
        if self.has(Fault::ChangesAttributes) {
            message = message.with("type", &received.attribute("type").unwrap().to_lowercase());
        }
        if self.has(Fault::RepeatsContentType) {
            message = message.with("datacontenttype", received.header("content-type").unwrap());
        }
        if self.has(Fault::InvitesNoReply) {
            message
        } else {
            message.with_header("prefer", "reply")
        }
    }

    /// Sees one delivery to its end, and returns the reply.
    async fn deliver(&self, broker: &Value, trigger: &Value, message: Message) -> Option<Message> {
        let owner = if trigger["spec"]["delivery"].is_null() { broker } else { trigger };
        let policy = &owner["spec"]["delivery"];
        let subscriber = text(&trigger["status"]["subscriberUri"]);
        if let Some(response) = self.post(subscriber, &message, policy).await {
            let replied = match response.status {
                200 => !self.has(Fault::DropsReplies),
                202 => self.has(Fault::RoutesA202sBody),
                _ => false,
            };
            return replied.then_some(response.message);
        }
        let mut sink = owner["status"]["deadLetterSinkUri"].as_str();
        if self.has(Fault::InheritsTheSink) {
            sink = sink.or(broker["status"]["deadLetterSinkUri"].as_str());
        }
        let sink = sink.filter(|_| !self.has(Fault::NoDeadLetters))?;
        let policy = if self.has(Fault::NeverRetriesTheSink) { &Value::Null } else { policy };
        self.post(sink, &message, policy).await;
        None
    }

    /// Posts until there is a success to return, or no reason to go on.
    async fn post(&self, url: &str, message: &Message, policy: &Value) -> Option<Response> {
        let retries = policy["retry"].as_u64().filter(|_| !self.has(Fault::DropsRetries));
        let seconds = text(&policy["backoffDelay"]).trim_matches(['P', 'T', 'S']).parse();
        let mut wait = Duration::from_secs_f64(seconds.unwrap_or(0.0));
        for attempt in 0..=retries.unwrap_or(0) {
            if attempt > 0 && !self.has(Fault::NeverBacksOff) {
                tokio::time::sleep(wait).await;
                wait *= if policy["backoffPolicy"] == "linear" { 1 } else { 2 };
            }
            let Ok(response) = self.client.post(url, message.clone()).await else { continue };
            match response.status {
                203..300 if self.has(Fault::FailsUnusual2xx) => return None,
                200..300 => return Some(response),
                404 | 408 | 409 | 429 if !self.has(Fault::RetriesOnly5xx) => {}
                ..500 if !self.has(Fault::RetriesEverything) => return None,
                _ => {}
            }
        }
        None
    }
}
