//! The addresses of a Kafka cluster.

use std::net::Ipv6Addr;

use crate::error::Problems;

pub const MAX_PARTITIONS: u32 = 1024;
pub const MAX_BOOTSTRAP_SERVERS: usize = 64;
const MAX_HOST: usize = 253;

/// In lower case, sorted and without repeats, so that equal lists mean one cluster.
pub(crate) fn normalized(entries: &[String]) -> Vec<String> {
    names_in(&entries.iter().map(|entry| entry.to_lowercase()).collect::<Vec<_>>())
}

pub(crate) fn validate(entries: &[String], problems: &mut Problems) {
    let servers = normalized(entries);
    if !(1..=MAX_BOOTSTRAP_SERVERS).contains(&servers.len()) {
        let message = format!("needs from 1 to {MAX_BOOTSTRAP_SERVERS} addresses, as `HOST:PORT`");
        return problems.add("spec.bootstrapServers", message);
    }
    for server in servers.iter().filter(|server| !is_address(server)) {
        // What stands before an `@` may be a password.
        let shown: String =
            server.rsplit('@').take(1).flat_map(str::chars).take(MAX_HOST).collect();
        let message = if server.contains('@') {
            format!("{shown:?} is given with credentials, which belong in a Secret")
        } else {
            format!("{shown:?} is not `HOST:PORT`")
        };
        problems.add("spec.bootstrapServers", message);
    }
}

fn is_address(server: &str) -> bool {
    let Some((host, port)) = server.rsplit_once(':') else { return false };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(literal) => literal.parse::<Ipv6Addr>().is_ok(),
        None => {
            (1..=MAX_HOST).contains(&host.len())
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        }
    };
    is_host && !port.starts_with('+') && port.parse::<u16>().is_ok_and(|port| port > 0)
}

/// Sorted and without repeats. As in Knative, an entry may hold several names, joined by commas.
pub(crate) fn names_in(entries: &[String]) -> Vec<String> {
    let names = entries.iter().flat_map(|entry| entry.split(',')).map(str::trim);
    let names: std::collections::BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
    names.into_iter().map(str::to_owned).collect()
}
