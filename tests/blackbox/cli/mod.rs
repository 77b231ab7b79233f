//! The command line, manifests, and stock kubectl.

pub(crate) mod commands;
mod kubectl;
mod manifests;
