//! A subscriber that records every request and answers by a script.

mod reach;
mod script;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

pub use self::reach::Reach;
pub use self::script::{Reply, Request};
use self::server::Shared;
use crate::{Authority, count_down, eventually};

const LISTEN_BACKLOG: u32 = 1024;
/// How many ids a failure message lists.
const IDS_SHOWN: usize = 20;

/// A port that refuses connections, and that nobody else can take meanwhile.
pub struct ClosedPort {
    pub url: String,
    socket: TcpSocket,
}

impl ClosedPort {
    pub fn reserve() -> Result<Self> {
        Reach::current().bind()
    }

    /// A port on the loopback address that ends in `host`.
    pub fn reserve_on(host: u8) -> Result<Self> {
        Reach::loopback(host).bind()
    }

    /// Starts a subscriber at the same URL.
    pub fn open(
        self,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Result<Subscriber> {
        self.serve(None, script)
    }

    fn serve(
        self,
        tls: Option<TlsAcceptor>,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Result<Subscriber> {
        let url = if tls.is_some() { self.url.replace("http:", "https:") } else { self.url };
        let shared = Arc::new(Shared {
            script: Box::new(script),
            record: Default::default(),
            released: Default::default(),
        });
        let listener = self.socket.listen(LISTEN_BACKLOG)?;
        let task = tokio::spawn(server::serve(listener, tls, shared.clone()));
        Ok(Subscriber { url, shared, task })
    }
}

/// Stops when dropped.
pub struct Subscriber {
    /// Ends with a slash. Every path is served.
    pub url: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Subscriber {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Result<Self> {
        ClosedPort::reserve()?.open(script)
    }

    pub fn accepting() -> Result<Self> {
        Self::start(|_| Reply::accept())
    }

    /// Answers each event's attempts with these statuses in turn, and repeats the last.
    pub fn answering(statuses: &'static [u16]) -> Result<Self> {
        Self::start(|request| {
            let status = statuses.get(request.attempt - 1).or(statuses.last());
            status.map_or_else(Reply::accept, |status| Reply::status(*status))
        })
    }

    /// Accepts everything, over HTTPS.
    pub fn secure(authority: &Authority) -> Result<Self> {
        ClosedPort::reserve()?
            .serve(Some(authority.acceptor(Reach::current().host)?), |_| Reply::accept())
    }

    /// Lets hanging replies go, now and from now on.
    pub fn release(&self) {
        self.shared.released.cancel();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.record.lock().requests.clone()
    }

    pub fn count(&self) -> usize {
        self.shared.record.lock().requests.len()
    }

    pub fn connections(&self) -> usize {
        self.shared.record.lock().connections
    }

    /// The most requests that were ever unanswered at once.
    pub fn most_in_flight(&self) -> usize {
        self.shared.record.lock().most_in_flight
    }

    /// The id of every request, in the order of arrival.
    pub fn arrivals(&self) -> Vec<String> {
        self.shared.record.lock().requests.iter().map(|request| request.id.clone()).collect()
    }

    /// The id of every request, sorted, repeats included.
    pub fn ids(&self) -> Vec<String> {
        let mut ids = self.arrivals();
        ids.sort();
        ids
    }

    pub fn attempts(&self, id: &str) -> usize {
        self.shared.record.lock().attempts.get(id).copied().unwrap_or(0)
    }

    /// The time between one event's attempts.
    pub fn gaps(&self, id: &str) -> Vec<Duration> {
        let times: Vec<_> = self.requests().iter().filter(|r| r.id == id).map(|r| r.at).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// Waits for an event, and returns its first request.
    pub async fn wait_for(&self, id: &str) -> Result<Request> {
        self.wait_ids(&[id]).await?;
        self.requests().into_iter().find(|request| request.id == id).context("a lost record")
    }

    /// Waits for at least this many requests, and returns all so far.
    pub async fn wait_count(&self, count: usize) -> Result<Vec<Request>> {
        eventually(&format!("{count} requests at {}", self.url), async || {
            ensure!(self.count() >= count, "it got {}", excerpt(&self.ids()));
            Ok(self.requests())
        })
        .await
    }

    /// Waits until each of these ids has arrived.
    pub async fn wait_ids(&self, ids: &[impl AsRef<str>]) -> Result<()> {
        let mut missing: Vec<_> = ids.iter().map(AsRef::as_ref).collect();
        eventually(&format!("events at {}", self.url), async || {
            missing.retain(|id| self.attempts(id) == 0);
            ensure!(missing.is_empty(), "missing {}", excerpt(&missing));
            Ok(())
        })
        .await
        .with_context(|| format!("the subscriber got {}", excerpt(&self.ids())))
    }

    /// As [`Self::wait_ids`], for a backlog that may take any time as long as it shrinks.
    pub async fn wait_drained(&self, ids: &[String]) -> Result<()> {
        let mut missing: Vec<_> = ids.iter().collect();
        count_down(&format!("a backlog to reach {}", self.url), async || {
            missing.retain(|id| self.attempts(id) == 0);
            Ok(missing.len())
        })
        .await
        .with_context(|| format!("missing {}", excerpt(&missing)))
    }

    /// Expects that no id came twice, those that `may_repeat` aside.
    pub fn expect_no_repeats(&self, may_repeat: impl Fn(&str) -> bool) -> Result<()> {
        let record = self.shared.record.lock();
        let repeated = record.attempts.iter().filter(|(id, count)| **count > 1 && !may_repeat(id));
        let repeated: Vec<_> = repeated.map(|(id, _)| id).collect();
        ensure!(repeated.is_empty(), "repeated at {}: {}", self.url, excerpt(&repeated));
        Ok(())
    }

    /// Waits for these ids, then expects that each came as often as listed and that no other did.
    pub async fn expect_exactly(&self, ids: &[impl AsRef<str>]) -> Result<()> {
        self.wait_ids(ids).await?;
        self.wait_count(ids.len()).await?;
        let mut surplus = self.ids();
        for id in ids {
            if let Ok(index) = surplus.binary_search_by(|found| found.as_str().cmp(id.as_ref())) {
                surplus.remove(index);
            }
        }
        ensure!(surplus.is_empty(), "unexpected or repeated: {}", excerpt(&surplus));
        Ok(())
    }

    /// Like [`Self::expect_exactly`], for pairs of a path, without its first slash, and an id.
    pub async fn expect_routed<'a>(
        &self,
        expected: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        self.expect_routed_but(expected, |_| false).await
    }

    pub(crate) async fn expect_routed_but<'a>(
        &self,
        expected: impl IntoIterator<Item = (&'a str, &'a str)>,
        is_ignored: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut owed = BTreeMap::<String, i64>::new();
        for (path, id) in expected {
            *owed.entry(format!("{id} at /{path}")).or_default() += 1;
        }
        let surplus = eventually("each event at its paths", async || {
            let mut owed = owed.clone();
            for got in self.requests().iter().filter(|got| !is_ignored(&got.id)) {
                *owed.entry(format!("{} at {}", got.id, got.path)).or_default() -= 1;
            }
            owed.retain(|_, count| *count != 0);
            let (missing, surplus): (Vec<_>, Vec<_>) =
                owed.keys().cloned().partition(|what| owed[what] > 0);
            ensure!(missing.is_empty() || !surplus.is_empty(), "missing {}", excerpt(&missing));
            Ok(surplus)
        })
        .await?;
        ensure!(surplus.is_empty(), "unexpected or repeated: {}", excerpt(&surplus));
        Ok(())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn excerpt(ids: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = ids.iter().take(IDS_SHOWN).map(AsRef::as_ref).collect();
    format!("{} {shown:?}{}", ids.len(), if ids.len() > IDS_SHOWN { "..." } else { "" })
}
