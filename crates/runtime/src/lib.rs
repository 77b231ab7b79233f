//! Task plumbing that every crate shares.

mod heavy;

pub use heavy::{HEAVY_BYTES, step_aside_if};
