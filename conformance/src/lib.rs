//! Black-box parts for testing a Broker from outside, and the checks built from them.
//!
//! Nothing here links to the broker's own code: it speaks HTTP to a resource API and an ingress,
//! and records what arrives at its subscribers.

mod board;
mod check;
pub mod checks;
mod client;
mod context;
mod event;
mod inlet;
mod message;
mod metrics;
mod report;
mod requirement;
mod resource;
mod subscriber;
mod target;
mod tls;
mod wait;

pub use board::Board;
pub use check::{Check, Outcome, Verdict, run_checks_until};
pub use client::{Client, Response};
pub use context::Context;
pub use event::Event;
pub use inlet::Inlet;
pub use message::{Message, envelope, noise, numbered};
pub use metrics::Metrics;
pub use report::Report;
pub use requirement::{Document, Level, Profile, Requirement};
pub use resource::{Resource, condition};
pub use subscriber::{ClosedPort, Reach, Reply, Request, Subscriber};
pub use target::{Need, NotApplicable, TEST_KINDS, Target};
pub use tls::Authority;
pub use wait::{PATIENCE, count_down, eventually, patience, with_patience};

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
