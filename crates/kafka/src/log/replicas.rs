//! Which processes run, and of which release.
//!
//! Each joins the group `NAME.replicas`, and every group member ends its client id with its reader
//! version. Kafka's sessions then take care of those that have died.

use std::thread::park_timeout;
use std::time::Duration;

use switchyard_storage::{Replica, Result};

use crate::client::config::{REQUEST_TIMEOUT, version_in};
use crate::client::ffi::list_group_members;
use crate::cluster::Cluster;
use crate::group::member::Member;
use crate::group::offsets::ask_coordinator;

const GROUP: &str = "replicas";
/// The first release joins only these, and its ingress none.
const WORK_GROUPS: [&str; 2] = ["dispatcher", "leader"];
const TICK: Duration = Duration::from_millis(100);

/// Stays in the group until the clients close. A member must name a topic, here the journal's.
pub(crate) fn join(cluster: &Cluster, journal: &str) -> Result<()> {
    let (config, closing) = (cluster.config.clone(), cluster.threads.closing.clone());
    let topic = config.own_name(journal);
    let stay = move || {
        let mut member = match Member::new(&config, &config.own_name(GROUP)) {
            Ok(member) => member,
            Err(error) => return crate::client::diagnostics::warn(error),
        };
        member.wake_this_thread();
        member.subscribe(&[&topic]);
        while !closing.is_cancelled() {
            member.events();
            member.finish_revocation();
            park_timeout(TICK);
        }
    };
    cluster.threads.spawn("kafka-replica", stay).map(drop)
}

pub(crate) async fn list(cluster: &Cluster) -> Result<Vec<Replica>> {
    let mut replicas = Vec::new();
    for suffix in WORK_GROUPS.into_iter().chain([GROUP]) {
        let group = cluster.config.own_name(suffix);
        let members = ask_coordinator("listing the members", &group, || {
            let groups = cluster.groups.clone();
            cluster.query(&group, move |_, group| {
                groups.ask(group, |client| list_group_members(client, group, REQUEST_TIMEOUT))
            })
        });
        replicas.extend(members.await?.into_iter().map(|member| Replica {
            host: member.host.trim_start_matches('/').to_owned(),
            version: version_in(&member.client_id),
        }));
    }
    Ok(replicas)
}
