//! Black-box parts for testing a Broker from outside, and the checks built from them.
//!
//! Nothing here links to the broker's own code: it speaks HTTP to a resource API and an ingress,
//! and records what arrives at subscribers on loopback.

mod board;
mod check;
pub mod checks;
mod client;
mod context;
pub mod faults;
mod inlet;
mod message;
mod metrics;
pub mod process;
mod resource;
mod subscriber;
mod target;
mod tls;
mod wait;

pub use board::Board;
pub use check::{Check, Outcome, Profile, run_checks};
pub use client::{Client, Response};
pub use context::Context;
pub use inlet::Inlet;
pub use message::{Message, envelope, noise, numbered};
pub use metrics::Metrics;
pub use resource::{Resource, condition};
pub use subscriber::{ClosedPort, Reply, Request, Subscriber};
pub use target::Target;
pub use tls::Authority;
pub use wait::{PATIENCE, count_down, eventually};

/// Like `assert_eq!`, but returns an error, so that one failed check does not stop the others.
#[macro_export]
macro_rules! ensure_eq {
    ($actual:expr, $expected:expr) => {
        $crate::ensure_eq!($actual, $expected, "{}", stringify!($actual))
    };
    ($actual:expr, $expected:expr, $($what:tt)+) => {
        match (&$actual, &$expected) {
            (actual, expected) => anyhow::ensure!(
                actual == expected,
                "{}: got {actual:?}, expected {expected:?} ({}:{})",
                format_args!($($what)+),
                file!(),
                line!()
            ),
        }
    };
}
