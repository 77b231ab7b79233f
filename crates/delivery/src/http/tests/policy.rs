use std::sync::Arc;

use switchyard_auth::address::AddressPolicy;

use super::server::Server;
use super::{Clients, PATIENCE, post, target};
use crate::http::dns::Resolver;
use crate::http::pool::Pool;

/// Every name resolves to these loopback addresses.
fn clients(policy: AddressPolicy, hosts: &'static [u8]) -> Clients {
    let resolver = Resolver::new(|_| Ok(hosts.iter().map(|&n| [127, 0, 0, n].into()).collect()));
    Clients { policy: Arc::new(policy), ..Clients::from_parts(Pool::new(4, PATIENCE), resolver) }
}

#[tokio::test]
async fn a_name_is_judged_by_the_address_that_it_resolves_to() {
    let server = Server::start(None).await;
    let url = format!("http://harmless.test:{}/", server.port);
    let rules = |rule: &str| vec![rule.parse().unwrap()];
    let own_listeners = vec![([127, 0, 0, 1], server.port).into()];
    for (policy, cause) in [
        (AddressPolicy { refuse_loopback: true, ..Default::default() }, "a loopback address"),
        (AddressPolicy { own_listeners, ..Default::default() }, "own admin"),
        (AddressPolicy { deny: rules("127.0.0.0/8"), ..Default::default() }, "--deny"),
        (AddressPolicy { allow: rules("127.0.0.2"), ..Default::default() }, "--allow"),
    ] {
        let refusal = post(&target(&clients(policy, &[1]), &url), "a").await.unwrap_err().0;
        assert!(refusal.contains(cause) && !refusal.contains("127."), "{refusal}");
    }
    assert_eq!(server.accepted(), 0);

    let policy = AddressPolicy { deny: rules("127.0.0.2"), ..Default::default() };
    assert_eq!(post(&target(&clients(policy, &[2, 1]), &url), "a").await.unwrap(), "a");
}
