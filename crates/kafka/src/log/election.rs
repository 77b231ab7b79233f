//! The leader is the member of a group that owns the only partition of a topic.

use std::thread::park_timeout;
use std::time::{Duration, Instant};

use switchyard_storage::{Leadership, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::client::config::SESSION_TIMEOUT;
use crate::client::errors::closed;
use crate::cluster::Cluster;
use crate::group::member::{GroupEvent, Member};
use crate::topics;

const TICK: Duration = Duration::from_millis(50);
const RENEWAL_PERIOD: Duration = Duration::from_millis(500);

pub(crate) async fn campaign(cluster: &Cluster) -> Result<Leadership> {
    let name = cluster.config.own_name("leader");
    topics::ensure_own(cluster, &name, &[]).await?;
    let (config, closing) = (cluster.config.clone(), cluster.threads.closing.clone());
    let (elected, outcome) = oneshot::channel();
    cluster.threads.spawn("kafka-election", move || {
        let mut member = match Member::new(&config, &name) {
            Ok(member) => member,
            Err(error) => return drop(elected.send(Err(error))),
        };
        member.wake_this_thread();
        member.subscribe(&[&name]);
        if !win(&member, || elected.is_closed() || closing.is_cancelled()) {
            return;
        }
        let (lost, resigned) = (closing.child_token(), CancellationToken::new());
        let leadership = Leadership { lost: lost.clone(), resign: resigned.clone().drop_guard() };
        drop(elected.send(Ok(leadership)));
        let session = config.option("session.timeout.ms").and_then(|ms| ms.parse().ok());
        let session = session.map_or(SESSION_TIMEOUT, Duration::from_millis);
        lead(&member, name, session, || resigned.is_cancelled() || closing.is_cancelled());
        // Before the member leaves the group and so lets another lead.
        lost.cancel();
    })?;
    outcome.await.map_err(|_| closed())?
}

fn win(member: &Member, given_up: impl Fn() -> bool) -> bool {
    while !given_up() {
        let mut owner = false;
        for event in member.events() {
            match event {
                GroupEvent::Assigned(partitions) => owner |= partitions.iter().any(|p| p.1 == 0),
                GroupEvent::Revoked(_) | GroupEvent::Lost(_) => owner = false,
                GroupEvent::Committed(_) => {}
            }
        }
        member.finish_revocation();
        if owner {
            return true;
        }
        park_timeout(2 * TICK);
    }
    false
}

/// Returns when the lead may be gone. The coordinator takes a commit only from a live member and
/// counts it as a heartbeat, so each one proves the session good for a while from when it was sent.
fn lead(member: &Member, topic: String, session: Duration, given_up: impl Fn() -> bool) {
    let partition = (topic, 0);
    let lease = session.saturating_sub(RENEWAL_PERIOD);
    let mut renewed = Instant::now();
    let (mut asked, mut waiting) = (renewed, false);
    while !given_up() && renewed.elapsed() < lease {
        for event in member.events() {
            match event {
                GroupEvent::Revoked(gone) | GroupEvent::Lost(gone) if gone.contains(&partition) => {
                    return;
                }
                GroupEvent::Committed(taken) => {
                    waiting = false;
                    if taken {
                        renewed = asked;
                    }
                }
                _ => {}
            }
        }
        member.finish_revocation();
        if !waiting && asked.elapsed() >= RENEWAL_PERIOD {
            asked = Instant::now();
            waiting = member.commit([(&partition, 0)].into_iter());
        }
        park_timeout(TICK);
    }
}
