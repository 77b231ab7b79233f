//! Kafka's answers, on their way to those who wait.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use switchyard_model::Offset;

use super::Client;
use super::outbox::{Answer, Waiter};
use crate::client::diagnostics::Context;

#[derive(Default)]
pub(super) struct Reports {
    answers: Mutex<Vec<Answer>>,
}

impl Reports {
    /// Passes on the answers about events. With a client, it also sends what waited for them.
    pub(super) fn settle(&self, client: Option<&Client>) {
        let answers = std::mem::take(&mut *self.answers.lock());
        let Some(first) = answers.first() else { return };
        let runtime = first.sent.append.runtime.clone();
        let is_same_partition = |Answer { sent: a, .. }: &Answer,
                                 Answer { sent: b, .. }: &Answer| {
            a.partition == b.partition && Arc::ptr_eq(&a.append.outbox, &b.append.outbox)
        };
        for run in answers.chunk_by(is_same_partition) {
            run[0].sent.append.outbox.answered(client, run);
        }
        // From inside the runtime, waking them all takes one cross-thread wake-up. A runtime that
        // has stopped drops the task, which announces just as well.
        let announcement = Announcement(answers);
        runtime.spawn(async move { drop(announcement) });
    }
}

/// A client that is being dropped fails the records that it still holds.
impl Drop for Reports {
    fn drop(&mut self) {
        self.settle(None);
    }
}

struct Announcement(Vec<Answer>);

impl Drop for Announcement {
    fn drop(&mut self) {
        for answer in self.0.drain(..) {
            let _ = answer.reply.send(answer.delivery);
        }
    }
}

impl ProducerContext for Context<Reports> {
    type DeliveryOpaque = Box<Waiter>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Box<Waiter>) {
        let delivery = match result {
            // Kafka may acknowledge a repeat without saying where the original is.
            Ok(message) => Offset::try_from(message.offset())
                .map(|offset| (message.partition().cast_unsigned(), offset))
                .map_err(|_| Code::DuplicateSequenceNumber),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap_or(Code::Fail)),
        };
        let Waiter { reply, sent } = *waiter;
        match sent {
            Some(sent) => self.state.answers.lock().push(Answer { sent, reply, delivery }),
            None => _ = reply.send(delivery),
        }
    }
}
