//! Sources bring events in from outside. Each kind has a folder. The `sink` folder takes an event
//! of any kind of source to its sink, and `versions` keeps one task running for each source.

mod kafka;
mod ping;
pub mod sink;
mod versions;

use std::sync::Arc;

use switchyard_delivery::Services;
use switchyard_kafka::Connections;
use tokio_util::sync::CancellationToken;

/// Runs the routing table's sources until `shutdown`, and returns once they have drained.
pub async fn run(services: Arc<Services>, connections: Connections, shutdown: CancellationToken) {
    tokio::join!(
        kafka::run(services.clone(), connections, &shutdown),
        ping::run(services, &shutdown)
    );
}
