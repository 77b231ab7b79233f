//! The ids of a source's topics. A fetch does not show that a topic was deleted and made again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use crate::cluster::Cluster;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A topic's latest id. Nil if it has none, or Kafka has yet to tell.
pub(super) type TopicId = watch::Sender<Uuid>;

#[derive(Default)]
pub(super) struct TopicIds(Mutex<HashMap<String, Weak<TopicId>>>);

impl TopicIds {
    /// It is kept current for as long as anyone holds it.
    pub(super) fn watch(&self, cluster: &Arc<Cluster>, topic: &str) -> Arc<TopicId> {
        let mut watched = self.0.lock();
        watched.get(topic).and_then(Weak::upgrade).unwrap_or_else(|| {
            let id = Arc::<TopicId>::default();
            watched.insert(topic.into(), Arc::downgrade(&id));
            tokio::spawn(keep_current(Arc::downgrade(cluster), topic.into(), Arc::downgrade(&id)));
            id
        })
    }
}

async fn keep_current(cluster: Weak<Cluster>, topic: String, id: Weak<TopicId>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some((cluster, id)) = cluster.upgrade().zip(id.upgrade()) else { return };
        if let Ok(found) = cluster.describe(&topic).await {
            id.send_if_modified(|known| std::mem::replace(known, found.id) != found.id);
        }
    }
}
