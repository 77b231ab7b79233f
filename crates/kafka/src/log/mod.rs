//! The parts of the storage contract, each as topics or a group on one cluster.

pub(crate) mod checkpoints;
pub(crate) mod election;
pub(crate) mod event_topics;
pub(crate) mod journal;
pub(crate) mod membership;
pub(crate) mod replicas;
