//! The bound on handshakes in progress.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// When full, the oldest handshake gives way. Were the newest to wait, a peer that stalls its own
/// would lock everybody else out.
pub(super) struct Handshakes {
    limit: usize,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    started: u64,
    /// Dropping a sender ends its handshake.
    by_age: BTreeMap<u64, oneshot::Sender<()>>,
}

struct Place<'a>(&'a Handshakes, u64);

impl Handshakes {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, running: Mutex::default() }
    }

    /// `None` if the handshake had to give way.
    pub(super) async fn run<T>(&self, handshake: impl Future<Output = T>) -> Option<T> {
        let (sender, displaced) = oneshot::channel();
        let _place = self.enter(sender);
        tokio::select! {
            biased;
            done = handshake => Some(done),
            _ = displaced => None,
        }
    }

    fn enter(&self, sender: oneshot::Sender<()>) -> Place<'_> {
        let mut running = self.running.lock();
        if running.by_age.len() >= self.limit {
            running.by_age.pop_first();
        }
        running.started += 1;
        let number = running.started;
        running.by_age.insert(number, sender);
        Place(self, number)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.running.lock().by_age.remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    #[test]
    fn the_oldest_stalled_handshake_gives_way() {
        let handshakes = Handshakes::new(2);
        let cx = &mut Context::from_waker(Waker::noop());
        let mut oldest = pin!(handshakes.run(pending::<()>()));
        let mut younger = pin!(handshakes.run(pending::<()>()));
        assert!(oldest.as_mut().poll(cx).is_pending() && younger.as_mut().poll(cx).is_pending());

        for _ in 0..3 {
            assert_eq!(pin!(handshakes.run(ready(7))).poll(cx), Poll::Ready(Some(7)));
        }
        assert_eq!(oldest.poll(cx), Poll::Ready(None));
        assert!(younger.poll(cx).is_pending(), "finished handshakes leave their places");
    }
}
