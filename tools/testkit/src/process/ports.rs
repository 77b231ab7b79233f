//! Ports for programs that cannot choose their own.

use std::net::TcpListener;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// Below the ports that the system hands out, so that a program finds its own free after a restart.
const PORTS: Range<u16> = 10_000..20_000;

/// Ports that are free on loopback. They are given out in turn, so no two callers get the same.
pub fn free_ports<const COUNT: usize>() -> Result<[u16; COUNT]> {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    let next = |_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    let free = PORTS.map(next).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    let found: Vec<_> = free.take(COUNT).collect();
    found.try_into().ok().with_context(|| format!("too few ports of {PORTS:?} are free"))
}
