//! What the kinds have in common: the [`context::Context`] that they work through, and the parts
//! that several of them need.

pub(crate) mod connectors;
pub(crate) mod context;
pub(crate) mod destination;
pub(crate) mod filters;
pub(crate) mod identity;
pub(crate) mod inventory;
pub(crate) mod kafka;
pub(crate) mod observability;
pub(crate) mod quotas;
pub(crate) mod row;
pub(crate) mod secrets;
pub(crate) mod source;
pub(crate) mod trust;
pub(crate) mod upgrade;
