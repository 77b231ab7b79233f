//! Beside Knative, and in its place.

mod parity;
mod takeover;
