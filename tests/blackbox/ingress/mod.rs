//! What senders may send, and how much.

mod bounds;
pub(crate) mod limits;
mod quotas;
mod sdk;
mod spellings;
