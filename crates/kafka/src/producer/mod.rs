//! The one producer of a cluster.

mod appender;
mod outbox;
mod queues;
mod replacement;
mod reports;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{Thread, park_timeout};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use switchyard_model::Offset;
use switchyard_storage::{Result, StorageError};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::config::{DELIVERY_TIMEOUT, PRODUCER_QUEUE_BYTES, REQUEST_TIMEOUT, Role};
use crate::client::diagnostics::{Context, warn};
use crate::client::errors::{bad_client, closed, failure, refusal, timed_out};
use crate::client::ffi::{Authenticated, QueueWaker};
use crate::client::settings::ClientSettings;
use crate::client::threads::{DropOffThread, detached};
use crate::cluster::{Cluster, RETRY_PAUSE};
pub(crate) use appender::Appender;
use outbox::{Outbox, Waiter};
use reports::Reports;

/// Delivery reports are handled as they come; this is how soon a close or a fatal error is seen.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// librdkafka looks for overdue records once a second, and its verdict says more than ours.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);
/// A record handed over this long before the linger ends still makes that request.
const LINGER_MARGIN: Duration = Duration::from_micros(50);

type Client = DropOffThread<Authenticated<BaseProducer<Context<Reports>>>>;

pub(crate) struct Producer {
    /// Replaced now and then, and gone once closed.
    client: RwLock<Option<Arc<Client>>>,
    /// The bytes of events that may await an answer.
    room: Arc<Semaphore>,
    /// How long a partition's next request takes records.
    round_time: Duration,
    /// Records that wait keep their outbox alive, so a forgotten topic's are reached too.
    outboxes: Mutex<Vec<Weak<Outbox>>>,
    /// Outboxes that have ended since the client was made.
    abandoned: AtomicUsize,
    settings: ClientSettings,
    /// The thread that serves the client.
    reporter: OnceLock<Thread>,
}

type KeyValue<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// Where a record was stored, or why it was not.
pub(crate) type Delivery = std::result::Result<(u32, Offset), Code>;

impl Producer {
    pub(crate) async fn start(cluster: &Cluster) -> Result<Arc<Self>> {
        let (settings, threads) = (cluster.config.client(Role::Producer), cluster.threads.clone());
        let runtime = Handle::current();
        let round_time = cluster.config.least_linger().saturating_sub(LINGER_MARGIN);
        detached(move || {
            let producer = Arc::new(Self {
                client: RwLock::new(Some(new_client(&settings)?)),
                room: Arc::new(Semaphore::new(PRODUCER_QUEUE_BYTES)),
                round_time,
                outboxes: Mutex::default(),
                abandoned: AtomicUsize::new(0),
                settings,
                reporter: OnceLock::new(),
            });
            let weak = Arc::downgrade(&producer);
            let reporter =
                threads.spawn("kafka-producer", move || serve_reports(&weak, &runtime))?;
            producer.reporter.get_or_init(|| reporter);
            Ok(producer)
        })
        .await
    }

    /// Queues a record for one of our own topics, waiting for room until `deadline`. It is sent
    /// whether or not its outcome is awaited.
    pub(crate) async fn enqueue(
        &self,
        topic: &str,
        (key, value): KeyValue<'_>,
        deadline: Instant,
    ) -> Result<oneshot::Receiver<Delivery>> {
        let (reply, receipt) = oneshot::channel();
        let mut record = BaseRecord {
            topic,
            partition: Some(0),
            payload: value,
            key,
            timestamp: None,
            headers: None,
            delivery_opaque: Box::new(Waiter { reply, sent: None }),
        };
        loop {
            let Err((error, returned)) = self.client()?.send(record) else {
                return Ok(receipt);
            };
            if !is_transient(&error) || Instant::now() >= deadline {
                return Err(failure("writing to", topic, &error));
            }
            record = returned;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Writes keys and values, in order, to one of our own topics. Returns the last one's offset.
    pub(crate) async fn write_own(
        &self,
        cluster: &Cluster,
        topic: &str,
        records: Vec<KeyValue<'_>>,
    ) -> Result<Offset> {
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        let written = async {
            let mut receipts = Vec::with_capacity(records.len());
            for record in records {
                receipts.push(self.enqueue(topic, record, deadline).await?);
            }
            let mut last = 0;
            for receipt in receipts {
                let delivery = match timeout_at(deadline + TIMEOUT_GRACE, receipt).await {
                    Ok(delivery) => delivery.unwrap_or(Err(Code::Fail)),
                    Err(_) => Err(Code::MessageTimedOut),
                };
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
    pub(crate) async fn learn(&self, cluster: &Cluster, topic: &str, count: u32) -> Result<()> {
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
    pub(crate) async fn close(&self) {
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        let all = timeout_at(deadline, self.room.acquire_many(PRODUCER_QUEUE_BYTES as u32)).await;
        self.room.close();
        drop(all);
        let Some(client) = self.client.write().take() else { return };
        self.check_outboxes();
        let left = deadline.saturating_duration_since(Instant::now());
        let flush = move || {
            let _ = client.flush(left);
            client.context().state.settle(None);
            Ok(())
        };
        let _ = detached(flush).await;
    }

    /// Looks after the records of appends that were cancelled, which no caller does.
    fn check_outboxes(&self) {
        let mut busy = Vec::new();
        self.outboxes.lock().retain(|outbox| {
            let Some(outbox) = outbox.upgrade() else {
                self.abandoned.fetch_add(1, Relaxed);
                return false;
            };
            busy.extend((!outbox.is_idle()).then_some(outbox));
            true
        });
        busy.iter().for_each(|outbox| outbox.check_queues(self));
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.client.read().clone().ok_or_else(closed)
    }
}

async fn reserve(
    room: &Arc<Semaphore>,
    bytes: usize,
    topic: &str,
    deadline: Instant,
) -> Result<OwnedSemaphorePermit> {
    if let Ok(permit) = room.clone().try_acquire_many_owned(bytes as u32) {
        return Ok(permit);
    }
    let permit = Box::pin(timeout_at(deadline, room.clone().acquire_many_owned(bytes as u32)));
    permit.await.map_err(|_| timed_out("writing to", topic))?.map_err(|_| closed())
}

fn new_client(config: &ClientSettings) -> Result<Arc<Client>> {
    let client = config.create().map_err(bad_client)?;
    Ok(Arc::new(DropOffThread::new(client)))
}

/// Whether the client has no room just now, or is about to be replaced.
fn is_transient(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::QueueFull | Code::Fatal))
}

fn serve_reports(producer: &Weak<Producer>, runtime: &Handle) {
    while let Some(client) = producer.upgrade().and_then(|producer| producer.client().ok()) {
        if let (Some(reason), Some(producer)) =
            (serve(producer, &client, runtime), producer.upgrade())
        {
            warn(format_args!("replacing the producer: {reason}"));
            producer.replace_broken_client(&client);
        }
    }
}

/// Returns the client's fatal error, or `None` once it is closed or replaced.
fn serve(producer: &Weak<Producer>, client: &Arc<Client>, runtime: &Handle) -> Option<String> {
    let Some(waker) = QueueWaker::new(&****client) else { return Some("it has no queue".into()) };
    let (mut checked, mut last_shedding) = (Instant::now(), None);
    while producer.upgrade()?.client.read().as_ref().is_some_and(|it| Arc::ptr_eq(it, client)) {
        match waker.waiting_events() {
            0 => park_timeout(POLL_PERIOD),
            events => (0..events).for_each(|_| client.poll(Duration::ZERO)),
        }
        client.context().state.settle(Some(client));
        if let Some((_, reason)) = client.client().fatal_error() {
            return Some(reason);
        }
        if checked.elapsed() >= POLL_PERIOD {
            let producer = producer.upgrade()?;
            producer.check_outboxes();
            producer.shed_abandoned_topics(runtime, &mut last_shedding);
            checked = Instant::now();
        }
    }
    None
}
