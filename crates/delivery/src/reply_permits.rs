//! Permits to hold a large reply in memory. A reply that arrives slowly keeps its permit until its
//! timeout, so no Trigger or namespace may have more than a part of them.

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::registry::Registry;

const PER_PROCESS: usize = 32;
const PER_NAMESPACE: usize = 8;
const PER_TRIGGER: usize = 4;

#[derive(Default)]
pub(crate) struct ReplyPermits {
    /// By the path from the process down. An entry lives while someone holds or awaits it.
    queues: Registry<Vec<String>, Semaphore>,
}

impl ReplyPermits {
    pub(crate) async fn take(&self, namespace: &str, trigger: &str) -> Vec<OwnedSemaphorePermit> {
        let levels: [(&[&str], _); 3] = [
            (&[namespace, trigger], PER_TRIGGER),
            (&[namespace], PER_NAMESPACE),
            (&[], PER_PROCESS),
        ];
        let mut held = Vec::new();
        for (path, permits) in levels {
            let path = path.iter().map(|&it| it.into()).collect();
            let queue = self.queues.share(path, || Semaphore::new(permits));
            held.extend(queue.acquire_owned().await.ok());
        }
        held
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
