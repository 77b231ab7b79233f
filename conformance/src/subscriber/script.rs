//! What a subscriber sees, and what it is told to answer.

use std::ops::Deref;
use std::time::Duration;

use http::Method;
use tokio::time::Instant;

use crate::Message;

/// One request that reached a subscriber.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The path and query.
    pub path: String,
    pub message: Message,
    pub id: String,
    /// 1 for the first request with this event id.
    pub attempt: usize,
    pub at: Instant,
}

impl Deref for Request {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

/// A subscriber's answer.
#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) status: u16,
    pub(super) message: Message,
    pub(super) delay: Duration,
    pub(super) held: bool,
}

impl Reply {
    pub fn new(status: u16, message: Message) -> Self {
        Self { status, message, delay: Duration::ZERO, held: false }
    }

    pub fn status(status: u16) -> Self {
        Self::new(status, Message::default())
    }

    pub fn accept() -> Self {
        Self::status(202)
    }

    /// Hangs until the subscriber is released, then accepts.
    pub fn hang() -> Self {
        Self { held: true, ..Self::accept() }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}
