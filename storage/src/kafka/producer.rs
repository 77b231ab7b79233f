//! The one producer of a cluster.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::cluster::{Cluster, RETRY_PAUSE};
use super::config::{DELIVERY_TIMEOUT, REQUEST_TIMEOUT, Role};
use super::diagnostics::{Diagnosed, Diagnostics, bad_client, closed, failure, refusal, warn};
use super::ffi::Authenticated;
use super::settings::ClientSettings;
use super::threads::{DropAside, blocking, detached};
use crate::{Offset, Result, StorageError};

/// Delivery reports are handled as they come; this is how soon a close or a fatal error is seen.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// librdkafka looks for overdue records once a second, and its verdict says more than ours.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);

type Client = DropAside<Authenticated<BaseProducer<Reports>>>;

pub(super) struct Producer {
    /// Replaced after a fatal error, and gone once closed.
    client: RwLock<Option<Arc<Client>>>,
}

/// A record to send.
#[derive(Default)]
pub(super) struct Outgoing<'a> {
    /// `None` lets the key choose.
    pub(super) partition: Option<u32>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: Option<OwnedHeaders>,
    /// Released when Kafka has answered.
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

type KeyValue<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// Where a record was stored, or why it was not.
pub(super) type Delivery = std::result::Result<(u32, Offset), Code>;

/// A queued record's outcome. The record is sent whether or not this is awaited.
pub(super) struct Receipt(oneshot::Receiver<Delivery>);

impl Receipt {
    pub(super) async fn wait(self, deadline: Instant) -> Delivery {
        match timeout_at(deadline + TIMEOUT_GRACE, self.0).await {
            Ok(delivery) => delivery.unwrap_or(Err(Code::Fail)),
            Err(_) => Err(Code::MessageTimedOut),
        }
    }
}

impl Producer {
    pub(super) async fn start(cluster: &Cluster) -> Result<Arc<Self>> {
        let (config, threads) = (cluster.config.client(Role::Producer), cluster.threads.clone());
        blocking(move || {
            let producer = Arc::new(Self { client: RwLock::new(Some(new_client(&config)?)) });
            let weak = Arc::downgrade(&producer);
            threads.spawn("kafka-producer", move || serve_reports(&weak, &config))?;
            Ok(producer)
        })
        .await
    }

    /// Queues a record behind those queued before, waiting for room until `deadline`.
    pub(super) async fn enqueue(
        &self,
        topic: &str,
        outgoing: Outgoing<'_>,
        deadline: Instant,
    ) -> Result<Receipt> {
        let (reply, receipt) = oneshot::channel();
        let mut record = BaseRecord {
            topic,
            partition: outgoing.partition.map(u32::cast_signed),
            payload: outgoing.value,
            key: outgoing.key,
            timestamp: None,
            headers: outgoing.headers,
            delivery_opaque: Box::new(Waiter { reply, _permit: outgoing.permit }),
        };
        loop {
            let Err((error, returned)) = self.client()?.send(record) else {
                return Ok(Receipt(receipt));
            };
            let passing = matches!(error.rdkafka_error_code(), Some(Code::QueueFull | Code::Fatal));
            if !passing || Instant::now() >= deadline {
                return Err(failure("writing to", topic, &error));
            }
            record = returned;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Writes keys and values, in order, to one of our own topics. Returns the last one's offset.
    pub(super) async fn write_own(
        &self,
        cluster: &Cluster,
        topic: &str,
        records: Vec<KeyValue<'_>>,
    ) -> Result<Offset> {
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        let written = async {
            let mut receipts = Vec::with_capacity(records.len());
            for (key, value) in records {
                let outgoing = Outgoing { partition: Some(0), key, value, ..Outgoing::default() };
                receipts.push(self.enqueue(topic, outgoing, deadline).await?);
            }
            let mut last = 0;
            for receipt in receipts {
                let delivery = receipt.wait(deadline).await;
                last = delivery.map_err(|code| refusal("writing to", topic, code))?.1;
            }
            Ok(last)
        };
        let written = written.await;
        if let Err(StorageError::NoSuchLog(_)) = written {
            self.learn(cluster, topic, 1).await?;
        }
        written
    }

    /// Returns once the producer knows of this many partitions of the topic.
    pub(super) async fn learn(&self, cluster: &Cluster, topic: &str, count: u32) -> Result<()> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while Instant::now() < deadline {
            let client = self.client()?;
            let known = cluster.query(topic, move |_, topic| {
                let metadata = client.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT);
                let metadata = metadata.map_err(|error| failure("describing", topic, &error))?;
                Ok(metadata.topics().first().map_or(0, |topic| topic.partitions().len()))
            });
            if known.await? >= count as usize {
                return Ok(());
            }
            cluster.describe(topic).await?;
            sleep(RETRY_PAUSE).await;
        }
        Err(refusal("writing to", topic, Code::LeaderNotAvailable))
    }

    /// Refuses new records and waits for the outcome of those queued.
    pub(super) async fn close(&self) {
        let Some(client) = self.client.write().take() else { return };
        let _ = detached(move || Ok(client.flush(DELIVERY_TIMEOUT))).await;
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.client.read().clone().ok_or_else(closed)
    }
}

fn new_client(config: &ClientSettings) -> Result<Arc<Client>> {
    let client = config.create_with_context(Reports::default()).map_err(bad_client)?;
    Ok(Arc::new(DropAside::new(client)))
}

fn serve_reports(producer: &Weak<Producer>, config: &ClientSettings) {
    while let Some(client) = producer.upgrade().and_then(|producer| producer.client().ok()) {
        client.poll(POLL_PERIOD);
        // An idempotent producer that loses track of its sequence numbers never recovers.
        if let Some((_, reason)) = client.client().fatal_error()
            && let Some(producer) = producer.upgrade()
        {
            warn(format_args!("replacing the producer: {reason}"));
            if let Ok(fresh) = new_client(config)
                && let Some(current) = &mut *producer.client.write()
            {
                *current = fresh;
            }
        }
    }
}

struct Waiter {
    reply: oneshot::Sender<Delivery>,
    _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Reports(Diagnostics);

impl Diagnosed for Reports {
    fn diagnostics(&self) -> &Diagnostics {
        &self.0
    }

    fn diagnostics_mut(&mut self) -> &mut Diagnostics {
        &mut self.0
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Waiter>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Box<Waiter>) {
        let _ = waiter.reply.send(match result {
            // Kafka may acknowledge a repeat without saying where the original is.
            Ok(message) => Offset::try_from(message.offset())
                .map(|offset| (message.partition().cast_unsigned(), offset))
                .map_err(|_| Code::DuplicateSequenceNumber),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap_or(Code::Fail)),
        });
    }
}
