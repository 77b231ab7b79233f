//! Telling of one sender's attempts: in metrics, in the console's rates and errors, and in the log.

use std::sync::Arc;

use switchyard_intake::Refusal;
use switchyard_runtime::Throttle;

use crate::attempt::{Attempt, Outcome};
use crate::metrics::{InFlight, Tallies, Tally, Timings};
use crate::sender::Sender;
use crate::traffic::Meter;

pub(crate) struct Reporter {
    sender: Arc<Sender>,
    tallies: Tallies,
    timings: Timings,
    meter: Meter,
    warnings: Throttle,
}

impl Reporter {
    pub(crate) fn new(sender: Arc<Sender>) -> Self {
        let (tallies, timings, meter) = Default::default();
        Self { sender, tallies, timings, meter, warnings: Throttle::new() }
    }

    pub(crate) fn count(&self, tally: Tally, count: u64) {
        self.tallies.add(tally, count, &self.sender);
    }

    pub(crate) fn begin_request(&self) -> Option<InFlight<'_>> {
        self.timings.begin(&self.sender)
    }

    /// `ending` counts the events, if the attempt has settled them.
    pub(crate) fn ended(&self, attempt: &Attempt, outcome: &Outcome, ending: Tally) {
        let Sender { uid, namespace, label: trigger, .. } = &*self.sender;
        self.meter.note(uid, outcome, attempt.events.len(), attempt.failure.is_some());
        if outcome.is_settled() {
            self.timings.delivered(&self.sender, attempt);
            self.count(ending, attempt.events.len() as u64);
        } else if self.warnings.allows()
            && let Some(error) = outcome.error()
        {
            tracing::warn!(namespace, trigger, error, "a delivery failed");
        }
    }

    /// The delivery succeeds, but whoever wrote the subscriber expects that event to go on.
    pub(crate) fn ignored_reply(&self, why: &str) {
        let Sender { uid, namespace, label: trigger, .. } = &*self.sender;
        self.count(Tally::ReplyIgnored, 1);
        let remark = format!("a reply was ignored: {why}");
        // Not the sender's own throttle, or these would crowd out its failures.
        static WARNINGS: Throttle = Throttle::new();
        if WARNINGS.allows() {
            tracing::warn!(namespace, trigger, "{remark}");
        }
        self.meter.remark(uid, remark);
    }

    /// Why something in the namespace `owner` refused, as this sender's status and dead letters
    /// may tell it. Another namespace's topics and clusters are named only in the server's log.
    pub(crate) fn cause_of(&self, refusal: &Refusal, owner: &str) -> String {
        let Sender { namespace, label: trigger, .. } = &*self.sender;
        if owner == namespace {
            return refusal.to_string();
        }
        if self.warnings.allows() {
            tracing::warn!(namespace, trigger, owner, error = %refusal, "a delivery failed");
        }
        refusal.summary()
    }
}
