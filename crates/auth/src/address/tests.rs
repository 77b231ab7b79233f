//! Nothing here opens a connection.

use super::Reason::*;
use super::*;

fn rules(list: &str) -> Vec<AddressRule> {
    list.split_whitespace().map(|rule| rule.parse().unwrap()).collect()
}

/// On a machine whose own address is 192.0.2.1.
fn refusal(policy: &AddressPolicy, host: &str, address: &str) -> Option<Reason> {
    let is_own = |ip| ip == IpAddr::from([192, 0, 2, 1]);
    policy.judge(&plain(host), address.parse().unwrap(), is_own).err()
}

#[test]
fn no_list_opens_link_local_addresses_in_any_spelling() {
    let policy = AddressPolicy { allow: rules("0.0.0.0/0 ::/0"), ..Default::default() };
    for (hosts, expected) in [
        ("169.254.0.0 169.254.255.255 169.254.7.7. 0xa9fe0707 2851997447", Some(LinkLocal)),
        ("0251.0376.7.7 169.254.1799 [fe80::1] FEBF::1 fe80::1%eth0", Some(LinkLocal)),
        ("::ffff:169.254.7.7 ::169.254.7.7 64:ff9b::a9fe:707 2002:a9fe:707::1", Some(LinkLocal)),
        ("100.100.100.200 fd00:ec2::254", Some(Metadata)),
        ("224.0.0.1 ff02::1 255.255.255.255 0.0.0.1", Some(NotUnicast)),
        ("169.253.255.255 169.255.0.0 10.0.0.1 fd00::1 64:ff9b::c000:207 ::1 a.test", None),
    ] {
        for host in hosts.split(' ') {
            assert_eq!(
                policy.check_unresolved(host, 80).err().map(|it| it.reason),
                expected,
                "{host}"
            );
        }
    }
    assert_eq!(refusal(&policy, "harmless.test", "169.254.7.7:80"), Some(LinkLocal));
}

#[test]
fn loopback_needs_its_flag_except_for_our_own_brokers() {
    let ingress = vec![("[::1]".into(), 8080)];
    let policy = AddressPolicy { refuse_loopback: true, ingress, ..Default::default() };
    for host in "127.9.9.9 127.1 0 0.0.0.0 :: ::1 ::ffff:7f00:1 LocalHost. a.localhost".split(' ') {
        assert_eq!(policy.check_unresolved(host, 80).unwrap_err().reason, Loopback, "{host}");
        assert_eq!(AddressPolicy::default().check_unresolved(host, 80), Ok(()));
    }
    assert_eq!(refusal(&policy, "::1", "[::1]:8080"), None);
    assert_eq!(refusal(&policy, "a.test", "[::1]:8080"), Some(Loopback));
}

#[test]
fn our_own_ports_are_refused_at_every_address_that_reaches_them() {
    let own_listeners = vec!["127.0.0.1:8081".parse().unwrap(), "0.0.0.0:9090".parse().unwrap()];
    let policy = AddressPolicy { own_listeners, allow: rules("a.test"), ..Default::default() };
    for (addresses, expected) in [
        ("127.0.0.1:8081 0.0.0.0:8081 [::ffff:127.0.0.1]:8081", Some(OwnPort)),
        ("127.0.0.2:9090 192.0.2.1:9090 [::ffff:192.0.2.1]:9090", Some(OwnPort)),
        ("127.0.0.1:8082 127.0.0.2:8081 192.0.2.1:8081 192.0.2.2:9090", None),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(refusal(&policy, "a.test", address), expected, "{address}");
        }
    }
    assert!(ranges::is_of_this_machine(Ipv4Addr::LOCALHOST.into()));
}

#[test]
fn a_destination_must_be_allowed_and_not_denied() {
    let policy = AddressPolicy {
        allow: rules("10.0.0.0/8 *.Shop.test hooks.test."),
        deny: rules("::ffff:10.9.0.0/112 10.1.1.1 vault.shop.test"),
        ..Default::default()
    };
    for (host, address, expected) in [
        ("any.test", "10.1.2.3:80", None),
        ("a.b.SHOP.test.", "192.0.2.7:80", None),
        ("hooks.test", "192.0.2.7:80", None),
        ("shop.test", "192.0.2.7:80", Some(NotAllowed)),
        ("workshop.test", "192.0.2.7:80", Some(NotAllowed)),
        ("a.hooks.test", "192.0.2.7:80", Some(NotAllowed)),
        ("hooks.test", "10.9.0.1:80", Some(Denied)),
        ("hooks.test", "[64:ff9b::10.1.1.1]:80", Some(Denied)),
        ("vault.shop.test.", "10.1.2.3:80", Some(Denied)),
    ] {
        assert_eq!(refusal(&policy, host, address), expected, "{host} at {address}");
    }
    assert_eq!(policy.check_unresolved("any.test", 80), Ok(()));
    assert_eq!(policy.check_unresolved("vault.shop.test", 80).unwrap_err().reason, Denied);
    let by_name = AddressPolicy { allow: rules("hooks.test"), ..Default::default() };
    assert_eq!(by_name.check_unresolved("any.test", 80).unwrap_err().reason, NotAllowed);
}

#[test]
fn a_rule_that_could_never_match_is_an_error() {
    for text in ["", "*", "a.*.test", "10.0.0.0/33", "10.0.0", "10.0.0.256", "a:80", "http://a"] {
        assert!(text.parse::<AddressRule>().is_err(), "{text}");
    }
}
