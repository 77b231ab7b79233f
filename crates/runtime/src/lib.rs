//! Task plumbing that every crate shares.

mod backoff;
mod blocking;
mod heavy;

pub use backoff::Backoff;
pub use blocking::off_thread;
pub use heavy::{HEAVY_BYTES, step_aside_if};
