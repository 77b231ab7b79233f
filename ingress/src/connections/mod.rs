//! The open connections, and which of them go when there are too many or they hold too much.
//!
//! Making a newcomer wait would let whoever came first keep everyone else out.

mod seat;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use switchyard_telemetry::{CounterFamily, Throttle, counter};
use tokio::task::{self, AbortHandle, JoinSet};

use self::seat::Memory;
pub(crate) use self::seat::{Metered, Seat};
use crate::limits::{CONNECTION_MEMORY, MAX_CONNECTIONS};

/// One pass frees this fraction of a limit, so that passes are rare.
const HEADROOM: usize = 64;
/// What an idle connection weighs, beside what it has made us buffer.
const BASE_BYTES: usize = 16 << 10;

static EVICTED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_connections_evicted_total",
        "Ingress connections closed to make room for others, by the limit that was reached.",
        &["limit"],
    )
});

static WARNINGS: Throttle = Throttle::new();

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub count: usize,
    /// Bytes of requests that all connections together may have in their buffers.
    pub memory: usize,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self { count: MAX_CONNECTIONS, memory: CONNECTION_MEMORY }
    }
}

pub(crate) struct Connections {
    limits: ConnectionLimits,
    memory: Arc<Memory>,
    tasks: JoinSet<()>,
    /// Lacks the evicted, whose tasks may not have ended yet.
    open: HashMap<task::Id, Open>,
}

struct Open {
    peer: IpAddr,
    seat: Arc<Seat>,
    task: AbortHandle,
}

/// What the choice of connections to close looks at.
struct Usage<K> {
    key: K,
    peer: IpAddr,
    bytes: usize,
    quiet_micros: u64,
}

impl Connections {
    pub(crate) fn new(limits: ConnectionLimits) -> Self {
        let memory = Arc::new(Memory::new(limits.memory));
        Self { limits, memory, tasks: JoinSet::new(), open: HashMap::new() }
    }

    /// False while evicted connections still hold their descriptors.
    pub(crate) fn can_admit(&self) -> bool {
        self.tasks.len() <= self.limits.count
    }

    pub(crate) fn admit<F>(&mut self, peer: IpAddr, serve: impl FnOnce(Arc<Seat>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.open.len() >= self.limits.count {
            let count = (self.limits.count / HEADROOM).max(1);
            self.evict("max-connections", count, |_| 1);
        }
        let seat = Arc::new(Seat::new(self.memory.clone()));
        let task = self.tasks.spawn(serve(seat.clone()));
        self.open.insert(task.id(), Open { peer, seat, task });
    }

    /// Waits for a connection to end or for memory to run out, and deals with it.
    pub(crate) async fn tend(&mut self) {
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next_with_id() => {
                self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            () = self.memory.exceeded() => {
                let held: usize = self.open.values().map(|open| open.seat.bytes()).sum();
                if let Some(excess) = held.checked_sub(self.limits.memory) {
                    let bytes = excess + self.limits.memory / HEADROOM;
                    self.evict("connection-memory", bytes, |bytes| bytes);
                }
            }
        }
    }

    pub(crate) async fn ended(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    pub(crate) async fn close_all(mut self) {
        self.tasks.shutdown().await;
    }

    fn evict(&mut self, limit: &str, amount: usize, frees: fn(usize) -> usize) {
        let now = self.memory.now_micros();
        let usage = self.open.iter().map(|(&key, Open { peer, seat, .. })| Usage {
            key,
            peer: *peer,
            bytes: seat.bytes(),
            quiet_micros: now.saturating_sub(seat.last_active()),
        });
        for id in choose(usage.collect(), amount, frees) {
            let Some(Open { peer, task, .. }) = self.open.remove(&id) else { continue };
            task.abort();
            EVICTED.with_label_values(&[limit]).inc();
            if WARNINGS.allows() {
                tracing::warn!(%peer, "--{limit} is reached: closing the quietest connections");
            }
        }
    }
}

/// Picks connections that free `amount`, given what each `frees` by its bytes. The address that
/// holds the most pays first, with the connections that have held the most for the longest.
fn choose<K>(mut all: Vec<Usage<K>>, amount: usize, frees: fn(usize) -> usize) -> Vec<K> {
    all.retain(|usage| frees(usage.bytes) > 0);
    let waste = |it: &Usage<K>| (it.bytes + BASE_BYTES) as u128 * u128::from(it.quiet_micros);
    all.sort_unstable_by_key(waste);
    // A connection ranks by what its address holds once the more wasteful ones there are gone.
    let mut held = HashMap::<IpAddr, usize>::new();
    let mut ranked = Vec::with_capacity(all.len());
    for usage in all {
        let held = held.entry(usage.peer).or_default();
        *held += frees(usage.bytes);
        ranked.push((Reverse((*held, waste(&usage))), usage));
    }
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    let mut freed = 0;
    let chosen = ranked.into_iter().map_while(|(_, usage)| {
        let is_needed = freed < amount;
        freed += frees(usage.bytes);
        is_needed.then_some(usage.key)
    });
    chosen.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each connection is its peer, bytes and quiet time, and is named by its place.
    fn usage(connections: &[(u8, usize, u64)]) -> Vec<Usage<usize>> {
        let one = |(key, &(peer, bytes, quiet_micros)): (usize, &(u8, usize, u64))| Usage {
            key,
            peer: [127, 0, 0, peer].into(),
            bytes,
            quiet_micros,
        };
        connections.iter().enumerate().map(one).collect()
    }

    #[test]
    fn the_address_with_the_most_loses_its_quietest_until_it_is_level() {
        let all = [(1, 0, 900), (2, 0, 10), (2, 0, 30), (2, 0, 20)];
        assert_eq!(choose(usage(&all), 1, |_| 1), [2]);
        assert_eq!(choose(usage(&all), 3, |_| 1), [2, 3, 0]);
    }

    #[test]
    fn memory_is_taken_from_those_that_sit_on_it() {
        let all = [(1, 0, 9000), (1, 100_000, 1), (1, 100_000, 500), (1, 300, 600)];
        assert_eq!(choose(usage(&all), 50_000, |bytes| bytes), [2]);
    }
}
