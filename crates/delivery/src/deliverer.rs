//! Making one attempt: at a subscriber, a dead-letter sink or the dead-letter store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use switchyard_model::Delivery;
use switchyard_telemetry::trace;

use crate::attempt::{Attempt, Leg, Outcome};
use crate::destination::Destination;
use crate::metrics::Tally;
use crate::report::Reporter;
use crate::sender::Sender;
use crate::services::Services;
use crate::spans;
use crate::steps::{self, Message};
use crate::transports::{kafka_sink, post, store};

/// Makes the attempts of one version of a Trigger or a source.
pub struct Deliverer {
    services: Arc<Services>,
    sender: Arc<Sender>,
    subscriber: Option<Destination>,
    dead_letter_sink: Option<Destination>,
    prepared: steps::Prepared,
    reporter: Reporter,
}

impl Deliverer {
    pub fn new(services: Arc<Services>, sender: Sender) -> Self {
        let sender = Arc::new(sender);
        let destination = |endpoint, hides_path| {
            Destination::new(endpoint, &sender.namespace, hides_path, &services.clients)
        };
        let delivery = sender.delivery();
        let dead_letter_sink = delivery.and_then(|it| it.dead_letter_sink.as_ref());
        // A Trigger in another namespace than its Broker may have the Broker's dead-letter sink.
        let is_guest = sender.broker().is_some_and(|broker| broker.namespace != sender.namespace);
        Self {
            subscriber: delivery.map(|it| destination(&it.subscriber, false)),
            dead_letter_sink: dead_letter_sink.map(|it| destination(it, is_guest)),
            prepared: delivery.map(|it| steps::Prepared::new(&services, it)).unwrap_or_default(),
            reporter: Reporter::new(sender.clone()),
            services,
            sender,
        }
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    pub fn count(&self, tally: Tally, count: u64) {
        self.reporter.count(tally, count);
    }

    pub async fn attempt(&self, attempt: Attempt) -> Outcome {
        if trace::is_on() {
            let now = self.services.clock.now();
            return Box::pin(spans::enclose(
                &self.sender,
                &attempt,
                now,
                self.make_attempt(&attempt),
            ))
            .await;
        }
        self.make_attempt(&attempt).await
    }

    async fn make_attempt(&self, attempt: &Attempt) -> Outcome {
        let Some(first) = attempt.events.first() else { return Outcome::Settled };
        let subscriber = self.subscriber.as_ref().zip(self.sender.delivery());
        let sink = self.dead_letter_sink.as_ref().zip(self.sender.delivery());
        // What is rare is boxed, so that it does not enlarge every attempt's future.
        let (outcome, ending) = match (&attempt.failure, subscriber, sink) {
            (None, None, _) => return Outcome::Postponed,
            (None, Some(subscriber), _) => {
                if let Err(hindered) = self.check_reply_quota() {
                    return hindered;
                }
                (self.send(subscriber, attempt).await, Tally::Delivered)
            }
            (Some(_), _, Some(sink)) if attempt.leg == Leg::DeadLetterSink => {
                (Box::pin(self.send(sink, attempt)).await, Tally::SentToDeadLetterSink)
            }
            (Some(failure), ..) => {
                let Self { services, sender, reporter, .. } = self;
                let storing = store::send(services, sender, reporter, first.event(), failure);
                (Box::pin(storing).await, Tally::StoredAsDeadLetter)
            }
        };
        self.reporter.ended(attempt, &outcome, ending);
        outcome
    }

    /// Replies are stored even over a quota, so it is their Trigger's next attempts that wait.
    fn check_reply_quota(&self) -> Result<(), Outcome> {
        let Some(trigger) = self.sender.trigger().filter(|it| it.has_replied.load(Relaxed)) else {
            return Ok(());
        };
        let room = self.services.intake.quotas().check_replies(&trigger.broker, &trigger.route);
        room.map_err(|over| Outcome::Hindered(format!("replies wait, as {over}")))
    }

    async fn send(&self, to: (&Destination, &Delivery), attempt: &Attempt) -> Outcome {
        let Self { services, sender, prepared, reporter, .. } = self;
        let (destination, delivery) = to;
        let mut message = Message::new(services, sender, prepared, delivery, destination, attempt);
        let outcome = match (steps::prepare(&mut message), destination) {
            (Ok(()), Destination::Http(http)) => post::send(http, &message, reporter).await,
            (Ok(()), Destination::KafkaSink(sink)) => {
                Box::pin(kafka_sink::send(sink, &message, reporter)).await
            }
            (Err(failed @ Outcome::Failed { .. }), _) => failed,
            // Nothing was tried, so there is nothing to count.
            (Err(waiting), _) => return waiting,
        };
        if attempt.leg == Leg::Subscriber {
            let failed = matches!(outcome, Outcome::Failed { .. });
            self.count(if failed { Tally::AttemptFailed } else { Tally::AttemptSucceeded }, 1);
        }
        outcome
    }
}
