//! Who may send, where deliveries may go, and what stays secret.

mod authentication;
mod secrets;
pub(crate) mod subscribers;
pub(crate) mod tls;
mod tokens;
