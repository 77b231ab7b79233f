//! Events pile up behind a subscriber that hangs, and drain when it heals.

use std::convert::Infallible;
use std::fmt;
use std::net::TcpListener;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::ids::Ids;
use crate::plan::{event_type, within};
use crate::sender::{SOURCE, connector, read_answer};
use crate::subscriber::{self, Delivery};
use crate::thread::on_own_thread;

const MAX_EVENTS: u64 = 100_000_000;
const MAX_BATCH_EVENTS: usize = 256;
/// An event with more data goes in a batch of its own.
const MAX_BATCH_DATA_BYTES: usize = 256 << 10;
const CONCURRENT_BATCHES: usize = 8;
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The sender and the subscriber of a Broker with one Trigger.
pub struct Backlog {
    ids: Ids,
    data: String,
    healed: watch::Sender<bool>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// Whether each event that was sent has arrived.
    arrived: Vec<bool>,
    delivered: u64,
    duplicates: u64,
    last_delivery: Option<Instant>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drained {
    pub accepted: u64,
    pub lost: u64,
    pub duplicates: u64,
    /// From when the subscriber healed until its last new event.
    pub seconds: f64,
    pub events_per_second: f64,
}

impl Backlog {
    pub fn new(data_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            ids: Ids::new(),
            data: "x".repeat(data_bytes),
            healed: watch::Sender::new(false),
            tally: Mutex::default(),
        })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Result<Infallible> {
        let answer = move |delivery| self.clone().receive(delivery);
        on_own_thread("backlog", subscriber::serve(listener, answer)).await
    }

    /// Sends batches until the Broker has accepted `total` events, earlier ones included.
    pub async fn fill_to(&self, url: &Uri, authorities: Option<&str>, total: u64) -> Result<()> {
        within("the backlog", total, MAX_EVENTS)?;
        let sent = self.tally.lock().arrived.len() as u64;
        ensure!(total > sent, "each size of the backlog must be larger than the one before");
        self.tally.lock().arrived.resize(total as usize, false);
        let client = &Client::builder(TokioExecutor::new()).build(connector(authorities)?);
        let length = (MAX_BATCH_DATA_BYTES / self.data.len().max(1)).clamp(1, MAX_BATCH_EVENTS);
        let post = |first: u64| async move {
            let request = Request::post(url)
                .header(CONTENT_TYPE, "application/cloudevents-batch+json")
                .body(self.batch(first..total.min(first + length as u64)))?;
            let exchange = async { read_answer(client.request(request).await?).await? };
            timeout(BATCH_TIMEOUT, exchange).await.context("the Broker did not answer in time")?
        };
        let firsts = stream::iter((sent..total).step_by(length)).map(anyhow::Ok);
        firsts
            .try_for_each_concurrent(CONCURRENT_BATCHES, post)
            .await
            .context("cannot send a batch")
    }

    /// Heals the subscriber. What is missing once nothing new has come for `patience` is lost.
    pub async fn drain(&self, patience: Duration) -> Drained {
        let healed = Instant::now();
        self.healed.send_replace(true);
        loop {
            sleep(POLL_INTERVAL).await;
            let Tally { ref arrived, delivered, duplicates, last_delivery } = *self.tally.lock();
            let (accepted, last) = (arrived.len() as u64, last_delivery.unwrap_or(healed));
            if delivered == accepted || last.elapsed() > patience {
                let seconds = last.saturating_duration_since(healed).as_secs_f64();
                let events_per_second =
                    if seconds > 0.0 { delivered as f64 / seconds } else { 0.0 };
                let lost = accepted - delivered;
                return Drained { accepted, lost, duplicates, seconds, events_per_second };
            }
        }
    }

    fn batch(&self, numbers: Range<u64>) -> Full<Bytes> {
        let (event_type, data) = (event_type(0), &self.data);
        let event = |number| {
            let id = self.ids.of(number);
            format!(
                r#"{{"specversion":"1.0","id":"{id}","source":"{SOURCE}","type":"{event_type}","datacontenttype":"text/plain","data":"{data}"}}"#
            )
        };
        format!("[{}]", numbers.map(event).collect::<Vec<_>>().join(",")).into()
    }

    /// An event counts only if it is whole, and the Broker is still there to hear the answer.
    async fn receive(self: Arc<Self>, delivery: Delivery) -> StatusCode {
        let _ = self.healed.subscribe().wait_for(|healed| *healed).await;
        let number = delivery.id().and_then(|id| self.ids.number_of(id));
        if let Some(number) = number.filter(|_| delivery.data_bytes == self.data.len()) {
            self.tally.lock().count(number);
        }
        StatusCode::ACCEPTED
    }
}

impl Tally {
    fn count(&mut self, number: u64) {
        let Some(arrived) = self.arrived.get_mut(number as usize) else { return };
        if std::mem::replace(arrived, true) {
            self.duplicates += 1;
        } else {
            self.delivered += 1;
            self.last_delivery = Some(Instant::now());
        }
    }
}

impl fmt::Display for Drained {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, lost, duplicates, seconds, events_per_second } = self;
        writeln!(out, "Drained     {events_per_second:.0} events/s over {seconds:.1} s")?;
        write!(out, "Events      {accepted} accepted, {lost} lost, {duplicates} duplicates")
    }
}
