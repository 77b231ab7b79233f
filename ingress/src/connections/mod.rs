//! Which connections are closed when there are too many, or they hold too much memory.

mod slot;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use switchyard_auth::listener::OpenConnections;
use switchyard_telemetry::{CounterFamily, Throttle, counter};

use self::slot::Memory;
pub(crate) use self::slot::{ConnectionSlot, Metered};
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

/// Keeps the connections within their limits.
pub(crate) struct Evictor {
    limits: ConnectionLimits,
    memory: Arc<Memory>,
}

pub(crate) type Open = OpenConnections<Arc<ConnectionSlot>>;

/// What the choice of connections to close looks at.
struct Usage<K> {
    key: K,
    peer: IpAddr,
    bytes: usize,
    quiet_micros: u64,
}

impl Evictor {
    pub(crate) fn new(limits: ConnectionLimits) -> Self {
        Self { limits, memory: Arc::new(Memory::new(limits.memory)) }
    }

    pub(crate) fn new_slot(&self, peer: IpAddr) -> Arc<ConnectionSlot> {
        Arc::new(ConnectionSlot::new(peer, self.memory.clone()))
    }

    pub(crate) fn make_room(&self, open: &mut Open) {
        self.evict(open, "max-connections", (self.limits.count / HEADROOM).max(1), |_| 1);
    }

    /// Waits for memory to run out, and frees some.
    pub(crate) async fn reclaim_memory(&self, open: &mut Open) {
        self.memory.exceeded().await;
        let held: usize = open.slots().map(|(_, slot)| slot.bytes()).sum();
        if let Some(excess) = held.checked_sub(self.limits.memory) {
            let bytes = excess + self.limits.memory / HEADROOM;
            self.evict(open, "connection-memory", bytes, |bytes| bytes);
        }
    }

    fn evict(&self, open: &mut Open, limit: &str, amount: usize, frees: fn(usize) -> usize) {
        let now = self.memory.now_micros();
        let usage = open.slots().map(|(key, slot)| Usage {
            key,
            peer: slot.peer,
            bytes: slot.bytes(),
            quiet_micros: now.saturating_sub(slot.last_active()),
        });
        for id in choose(usage.collect(), amount, frees) {
            let Some(peer) = open.close(id).map(|slot| slot.peer) else { continue };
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
