//! A partition's way into one of our own Brokers: one batch at a time.

use switchyard_model::Uid;
use tokio::task::coop::consume_budget;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use crate::sink::Sink;

/// A batch is closed once its events come to this.
const BATCH_BYTES: usize = 256 * 1024;

pub(super) async fn run(
    sink: &Sink,
    broker: &Uid,
    mut feed: Feed<'_>,
    revoked: &CancellationToken,
) {
    while !revoked.is_cancelled() && revoked.run_until_cancelled(feed.fill()).await.is_some() {
        let (mut events, mut positions, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (most_events, most_bytes) = sink.batch_limits(broker);
        while bytes < BATCH_BYTES.min(most_bytes)
            && events.len() < most_events
            && let Some((offset, event)) = feed.next_event()
        {
            bytes += event.size();
            events.push(event);
            positions.push(Some((feed.partition(), offset)));
            consume_budget().await;
        }
        if sink.append(broker, &events, &positions, revoked).await.is_err() {
            return;
        }
        feed.settle(None);
    }
}
