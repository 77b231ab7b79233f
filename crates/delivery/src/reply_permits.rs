//! Permits to hold a large reply in memory. A reply that arrives slowly keeps its permit until its
//! timeout, so no Trigger or namespace may have more than a part of them.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PER_PROCESS: usize = 32;
const PER_NAMESPACE: usize = 8;
const PER_TRIGGER: usize = 4;

#[derive(Default)]
pub(crate) struct ReplyPermits {
    /// By the path from the process down. An entry lives while someone holds or awaits it.
    queues: DashMap<Vec<String>, Weak<Semaphore>>,
}

impl ReplyPermits {
    pub(crate) async fn take(&self, namespace: &str, trigger: &str) -> Vec<OwnedSemaphorePermit> {
        self.queues.retain(|_, queue| queue.strong_count() > 0);
        let levels: [(&[&str], _); 3] = [
            (&[namespace, trigger], PER_TRIGGER),
            (&[namespace], PER_NAMESPACE),
            (&[], PER_PROCESS),
        ];
        let mut held = Vec::new();
        for (path, permits) in levels {
            held.extend(self.queue(path, permits).acquire_owned().await.ok());
        }
        held
    }

    fn queue(&self, path: &[&str], permits: usize) -> Arc<Semaphore> {
        let mut entry = self.queues.entry(path.iter().map(|&it| it.into()).collect()).or_default();
        let queue = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(permits)));
        *entry = Arc::downgrade(&queue);
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn those_who_keep_their_permits_leave_some_for_others() {
        let permits = ReplyPermits::default();
        let hoard = |namespace, trigger| {
            Vec::from_iter(std::iter::from_fn(|| permits.take(namespace, trigger).now_or_never()))
        };
        let held = [hoard("a", "1"), hoard("a", "2"), hoard("a", "3"), hoard("b", "1")];
        assert_eq!(held.each_ref().map(Vec::len), [4, 4, 0, 4]);
    }
}
