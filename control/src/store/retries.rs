//! Spacing out the tries of something that should go on for ever, such as a watch or a term.

use std::time::Duration;

use switchyard_runtime::Backoff;
use tokio::time::Instant;

/// A try that lasts this long shows that earlier failures are over.
const HEALTHY_TRY: Duration = Duration::from_secs(30);

pub(super) struct Retries {
    backoff: Backoff,
    last_try: Instant,
}

impl Retries {
    pub(super) fn new() -> Self {
        Self { backoff: Backoff::default(), last_try: Instant::now() }
    }

    pub(super) async fn pause(&mut self) {
        if self.last_try.elapsed() > HEALTHY_TRY {
            self.backoff = Backoff::default();
        }
        self.backoff.wait().await;
        self.last_try = Instant::now();
    }
}
