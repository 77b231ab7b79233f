//! Where the resources are kept. Each store elects a leader, which runs the reconcilers over it.

mod binding;
pub(crate) mod kubernetes;
mod retries;
pub(crate) mod standalone;
