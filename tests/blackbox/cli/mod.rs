//! The command line, manifests, and stock kubectl.

mod commands;
mod kubectl;
mod manifests;
