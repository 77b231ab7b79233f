//! Keeping web pages away from a port that trusts whoever is on this machine. A page can send to
//! loopback under its own Origin, or point its own name there.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Uri};

/// `advertised` is the host of `--admin-url`. Ports are free, since tunnels change them.
pub(super) fn check(
    uri: &Uri,
    headers: &HeaderMap,
    advertised: Option<&str>,
) -> Result<(), String> {
    let values = |name| headers.get_all(name).iter().map(|it| it.to_str().unwrap_or_default());
    let hosts = || uri.authority().map(Authority::as_str).into_iter().chain(values(HOST));
    if let Some(host) = hosts().find(|host| !is_own(host, advertised)) {
        return Err(format!("the Host {host:?} is foreign: use localhost or a loopback address"));
    }
    let is_same = |origin: &&str| {
        let origin = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        origin.is_some_and(|origin| hosts().any(|host| host.eq_ignore_ascii_case(origin)))
    };
    match values(ORIGIN).find(|origin| !is_same(origin)) {
        Some(origin) => Err(format!("the Origin {origin:?} is foreign")),
        None => Ok(()),
    }
}

fn is_own(text: &str, advertised: Option<&str>) -> bool {
    let Ok(authority) = text.parse::<Authority>() else { return false };
    let host = authority.host();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let mut names = ["localhost", "localhost."].into_iter().chain(advertised);
    !text.contains('@')
        && (address.is_ok_and(|address| address.to_canonical().is_loopback())
            || names.any(|name| name.eq_ignore_ascii_case(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(uri: &str, headers: &[(&'static str, &str)]) -> bool {
        let parsed = headers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        check(&uri.parse().unwrap(), &parsed.collect(), Some("yard.test")).is_ok()
    }

    #[test]
    fn only_names_of_this_machine_pass() {
        for host in ["localhost", "LocalHost:9", "127.0.0.1:8081", "[::1]:8081", "yard.test:1"] {
            assert!(passes("/", &[("host", host)]), "{host}");
        }
        for host in ["a.test", "localhost.a.test", "127.0.0.1.a.test", "a@localhost", "0.0.0.0", ""]
        {
            assert!(!passes("/", &[("host", host)]), "{host}");
        }
        assert!(!passes("http://a.test/", &[("host", "localhost")]));
        assert!(!passes("/", &[("host", "localhost"), ("host", "a.test")]));
    }

    #[test]
    fn only_the_same_origin_passes() {
        let from = |origin| passes("/", &[("host", "localhost:8081"), ("origin", origin)]);
        assert!(from("http://localhost:8081"));
        assert!(!from("http://localhost:3000") && !from("http://a.test") && !from("null"));
        assert!(passes("https://[::1]:8081/", &[("origin", "https://[::1]:8081")]));
    }
}
