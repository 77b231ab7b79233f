//! What the leader writes to Kubernetes beside the reconcilers: Events, each Broker's Service and
//! the live part of statuses. Each compares what is with what should be once a second and does a
//! bounded share of the difference, so nothing queues up and the reconcilers never wait for it.

mod delivering;
mod events;
mod seen;
mod services;

use std::sync::Arc;
use std::time::Duration;

use switchyard_revisions::Routes;
use tokio::sync::watch;
use tokio::time::sleep;

use self::seen::Objects;
use super::cluster::Cluster;
use crate::live::Observer;

const ROUND: Duration = Duration::from_secs(1);

/// The objects as they were at most a round ago.
type Latest = watch::Receiver<Arc<Objects>>;

/// Runs until it is dropped.
pub(super) async fn run(cluster: &Cluster, observer: &Observer, routes: &Routes) {
    let mut objects = Arc::new(seen::scan(cluster, &Objects::new()).await);
    let (publisher, latest) = watch::channel(objects.clone());
    let scanning = async {
        loop {
            sleep(ROUND).await;
            objects = Arc::new(seen::scan(cluster, &objects).await);
            publisher.send_replace(objects.clone());
        }
    };
    tokio::join!(
        scanning,
        events::run(&cluster.client, latest.clone()),
        services::run(&cluster.client, &cluster.config, latest.clone()),
        delivering::run(cluster, observer, routes, latest),
    );
}

/// Waits for the next round.
async fn next(latest: &mut Latest) -> Option<Arc<Objects>> {
    latest.changed().await.ok()?;
    Some(latest.borrow_and_update().clone())
}
