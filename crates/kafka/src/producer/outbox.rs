//! The events of one topic, from their append to Kafka's answer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::BaseRecord;
use switchyard_runtime::Backoff;
use switchyard_storage::{Result, partition_of};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::queues::{Offer, Queues};
use super::{Client, Delivery, Producer, TIMEOUT_GRACE, is_transient, reserve};
use crate::client::config::PRODUCER_QUEUE_BYTES;
use crate::cluster::RETRY_PAUSE;
use crate::records::Encoded;

/// An append that is kept waiting looks after the queues itself, at these intervals.
const QUEUE_CHECKS: Backoff = Backoff::new(RETRY_PAUSE, Duration::from_secs(1));
/// One topic's part of the producer's room, so that a dead partition stalls no other topic.
const SHARE_BYTES: usize = PRODUCER_QUEUE_BYTES / 4;

pub(super) struct Outbox {
    topic: String,
    queues: Mutex<Queues<Queued>>,
    share: Arc<Semaphore>,
}

/// What the records of one append share.
pub(super) struct Append {
    pub(super) outbox: Arc<Outbox>,
    pub(super) runtime: Handle,
    deadline: Instant,
    /// Once a record has failed, those that still wait fail too, so that none overtakes it.
    failure: OnceLock<Code>,
    _room: [OwnedSemaphorePermit; 2],
}

/// An event that librdkafka holds.
pub(super) struct Sent {
    pub(super) append: Arc<Append>,
    pub(super) partition: u32,
    size: usize,
}

/// Travels with a record through librdkafka.
pub(super) struct Waiter {
    pub(super) reply: oneshot::Sender<Delivery>,
    /// `None` for a record of our own topics.
    pub(super) sent: Option<Sent>,
}

pub(super) struct Answer {
    pub(super) sent: Sent,
    pub(super) reply: oneshot::Sender<Delivery>,
    pub(super) delivery: Delivery,
}

struct Queued {
    record: Encoded,
    append: Arc<Append>,
    reply: oneshot::Sender<Delivery>,
}

impl Outbox {
    pub(super) fn new(producer: &Producer, topic: &str) -> Arc<Self> {
        let outbox = Arc::new(Self {
            topic: topic.into(),
            queues: Mutex::new(Queues::new(producer.round_time)),
            share: Arc::new(Semaphore::new(SHARE_BYTES)),
        });
        producer.outboxes.lock().push(Arc::downgrade(&outbox));
        outbox
    }

    /// Must come before the first record.
    pub(super) fn reshape(&self, partitions: u32, max_bytes: usize) {
        self.queues.lock().reshape(partitions, max_bytes);
    }

    /// Each partition's keep their order. Once queued, they are sent even if this is cancelled.
    pub(super) async fn send(
        self: &Arc<Self>,
        producer: &Producer,
        records: Vec<Encoded>,
        deadline: Instant,
    ) -> Result<Vec<Delivery>> {
        let bytes: usize = records.iter().map(|record| record.size).sum();
        // An append that is larger than the share, or than all the room, has it to itself.
        let _room = [
            reserve(&self.share, bytes.min(SHARE_BYTES), &self.topic, deadline).await?,
            reserve(&producer.room, bytes.min(PRODUCER_QUEUE_BYTES), &self.topic, deadline).await?,
        ];
        let (runtime, failure) = (Handle::current(), OnceLock::new());
        let append = Append { outbox: self.clone(), runtime, deadline, failure, _room };
        let mut receipts = self.queue(&*producer.client()?, &Arc::new(append), records);

        let mut deliveries = Vec::with_capacity(receipts.len());
        let (mut pauses, last_moment) = (QUEUE_CHECKS, deadline + TIMEOUT_GRACE);
        loop {
            let answers = async {
                while let Some(receipt) = receipts.get_mut(deliveries.len()) {
                    deliveries.push(receipt.await.unwrap_or(Err(Code::Fail)));
                }
            };
            let until = last_moment.min(Instant::now() + pauses.fail());
            if timeout_at(until, answers).await.is_ok() || until == last_moment {
                deliveries.resize(receipts.len(), Err(Code::MessageTimedOut));
                return Ok(deliveries);
            }
            self.check_queues(producer);
        }
    }

    /// Counts answers from one partition, and sends what waited for them.
    pub(super) fn answered(&self, client: Option<&Client>, answers: &[Answer]) {
        let mut queues = self.queues.lock();
        for Answer { sent, delivery, .. } in answers {
            queues.answered(sent.partition, sent.size);
            if let Err(code) = delivery {
                let _ = sent.append.failure.set(*code);
            }
        }
        if let (Some(client), Some(answer)) = (client, answers.first()) {
            self.release(client, &mut queues, Some(answer.sent.partition));
            self.release(client, &mut queues, None);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.share.available_permits() == SHARE_BYTES
    }

    fn queue(
        &self,
        client: &Client,
        append: &Arc<Append>,
        records: Vec<Encoded>,
    ) -> Vec<oneshot::Receiver<Delivery>> {
        let (mut queues, mut filled) = (self.queues.lock(), Vec::with_capacity(1));
        // Two queues that feed one partition would lose the order between them.
        let has_keys = records.iter().any(|record| record.key.is_some());
        let has_keyless = records.iter().any(|record| record.key.is_none());
        let is_pinned = has_keyless && (has_keys || queues.partitions() == 1);
        let pinned = is_pinned.then(|| queues.next_in_turn());
        let queue = |record: Encoded| {
            let (reply, receipt) = oneshot::channel();
            let by_key = record.key.as_ref().map(|key| partition_of(key, queues.partitions()));
            let partition = by_key.or(pinned);
            queues.push(partition, record.size, Queued { record, append: append.clone(), reply });
            if filled.last() != Some(&partition) {
                filled.push(partition);
            }
            receipt
        };
        let receipts = records.into_iter().map(queue).collect();
        filled.into_iter().for_each(|queue| self.release(client, &mut queues, queue));
        receipts
    }

    /// Does what no answer will prompt: fails the overdue, and gets past a full or dead client
    /// or a silent partition.
    pub(super) fn check_queues(&self, producer: &Producer) {
        let (client, now) = (producer.client(), Instant::now());
        let mut queues = self.queues.lock();
        let (overdue, waiting) = queues.expire(|it| client.is_err() || now >= it.append.deadline);
        for queued in overdue {
            let _ = queued.reply.send(Err(Code::MessageTimedOut));
        }
        if let Ok(client) = &client {
            waiting.into_iter().for_each(|queue| self.release(client, &mut queues, queue));
        }
    }

    fn release(&self, client: &Client, queues: &mut Queues<Queued>, queue: Option<u32>) {
        let offer = |partition, queued, now| self.offer(client, partition, queued, now);
        queues.release(queue, std::time::Instant::now, offer);
    }

    fn offer(
        &self,
        client: &Client,
        partition: u32,
        Queued { record, append, reply }: Queued,
        now: std::time::Instant,
    ) -> Offer<Queued> {
        let overdue = (now >= append.deadline.into_std()).then_some(Code::MessageTimedOut);
        if let Some(code) = overdue.or(append.failure.get().copied()) {
            let _ = reply.send(Err(code));
            return Offer::Failed;
        }
        let Encoded { key, value, headers, size } = record;
        let sent = Some(Sent { append, partition, size });
        let Err((error, returned)) = client.send(BaseRecord {
            topic: &self.topic,
            partition: Some(partition.cast_signed()),
            payload: value.as_deref(),
            key: key.as_deref(),
            timestamp: None,
            headers: Some(headers),
            delivery_opaque: Box::new(Waiter { reply, sent }),
        }) else {
            return Offer::Taken;
        };
        let Waiter { reply, sent } = *returned.delivery_opaque;
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        if let Some(Sent { append, .. }) = sent {
            if let (true, Some(headers)) = (is_transient(&error), returned.headers) {
                let record = Encoded { key, value, headers, size };
                return Offer::Later(Queued { record, append, reply });
            }
            let _ = append.failure.set(code);
        }
        let _ = reply.send(Err(code));
        Offer::Failed
    }
}
