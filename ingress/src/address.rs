//! Which Broker or KafkaSink a request is for.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv4Addr;

use http::header::HOST;
use http::{HeaderMap, Uri};
use switchyard_intake::Recipient;
use switchyard_model::RoutingTable;

/// Ends the name of the Service that stands for one Broker.
const SERVICE_SUFFIX: &str = "-kn-broker";

/// Comes between the namespace and the name in a KafkaSink's path.
const SINKS: &str = "kafkasinks/";

/// The longest namespace and name that Kubernetes allows, in bytes.
const MAX_NAME: usize = 253;

#[derive(Debug)]
pub(crate) struct Address<'a> {
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    by_host: bool,
    is_sink: bool,
}

impl<'a> Address<'a> {
    /// Reads `/NAMESPACE/BROKER`, `/NAMESPACE/kafkasinks/SINK` or, for the path `/`, a host that
    /// starts `BROKER.NAMESPACE.`.
    pub(crate) fn of(uri: &'a Uri, headers: &'a HeaderMap) -> Option<Self> {
        let address = match uri.path() {
            "/" => Self::from_host(uri.host().or_else(|| headers.get(HOST)?.to_str().ok())?),
            path => Self::from_path(path),
        }?;
        let is_name = |name: &str| (1..=MAX_NAME).contains(&name.len()) && !name.contains('/');
        (is_name(&address.namespace) && is_name(&address.name)).then_some(address)
    }

    pub(crate) fn find(&self, table: &RoutingTable) -> Option<Recipient> {
        if self.is_sink {
            return table.sink_named(&self.namespace, &self.name).cloned().map(Recipient::Sink);
        }
        let named = |name| table.broker_named(&self.namespace, name);
        let behind_service = self.name.strip_suffix(SERVICE_SUFFIX).filter(|_| self.by_host);
        behind_service.and_then(named).or_else(|| named(&self.name)).cloned().map(Recipient::Broker)
    }

    fn from_path(path: &'a str) -> Option<Self> {
        let path = path.strip_prefix('/')?;
        let (namespace, name) = path.strip_suffix('/').unwrap_or(path).split_once('/')?;
        let (name, is_sink) = name.strip_prefix(SINKS).map_or((name, false), |sink| (sink, true));
        Some(Self { namespace: namespace.into(), name: name.into(), by_host: false, is_sink })
    }

    /// A name with dots cannot be given this way: it could be taken for another tenant's.
    fn from_host(host: &'a str) -> Option<Self> {
        let host = host.split_once(':').map_or(host, |(host, _port)| host);
        if host.parse::<Ipv4Addr>().is_ok() {
            return None;
        }
        let (name, rest) = host.split_once('.')?;
        let (namespace, _domain) = rest.split_once('.')?;
        let (namespace, name) = (lower_case(namespace), lower_case(name));
        Some(Self { namespace, name, by_host: true, is_sink: false })
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let behind_service = self.name.strip_suffix(SERVICE_SUFFIX).filter(|_| self.by_host);
        let kind = if self.is_sink { "KafkaSink" } else { "Broker" };
        write!(formatter, "{kind} {}/{}", self.namespace, behind_service.unwrap_or(&self.name))
    }
}

fn lower_case(label: &str) -> Cow<'_, str> {
    if label.bytes().any(|byte| byte.is_ascii_uppercase()) {
        label.to_ascii_lowercase().into()
    } else {
        label.into()
    }
}

#[cfg(test)]
mod tests {
    use switchyard_model::{BrokerRoute, Change, SinkRoute};

    use super::*;

    /// The UID, which is `namespace/name`, of what a request reaches.
    fn reached(target: &str, host: &str) -> Option<String> {
        let mut table = RoutingTable::default();
        for uid in ["shop/orders", "shop/a.b", "shop/odd-kn-broker", "lab/runs", "0/127"] {
            let (namespace, name) = uid.split_once('/').unwrap();
            let (uid, namespace, name) = (uid.into(), namespace.into(), name.into());
            let route = BrokerRoute { uid, namespace, name, ..Default::default() };
            table.apply(Change::PutBroker(route.into()));
        }
        let (uid, namespace, name) = ("sink".into(), "shop".into(), "orders".into());
        table.apply(Change::PutSink(
            SinkRoute { uid, namespace, name, ..Default::default() }.into(),
        ));
        let headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
        let uri = target.parse().unwrap();
        Some(match Address::of(&uri, &headers)?.find(&table)? {
            Recipient::Broker(broker) => broker.uid.to_string(),
            Recipient::Sink(sink) => sink.uid.to_string(),
        })
    }

    #[test]
    fn a_sink_has_a_path_apart_from_a_broker_of_its_name() {
        for target in ["/shop/kafkasinks/orders", "/shop/kafkasinks/orders/"] {
            assert_eq!(reached(target, "localhost").as_deref(), Some("sink"), "{target}");
        }
        for target in ["/shop/kafkasinks/", "/lab/kafkasinks/runs", "/shop/kafkasinks/orders/a"] {
            assert_eq!(reached(target, "localhost"), None, "{target}");
        }
    }

    #[test]
    fn a_path_may_have_a_trailing_slash_and_a_query() {
        for target in ["/shop/orders", "/shop/orders/", "/shop/orders?a=b/c", "/shop/orders/?a"] {
            assert_eq!(reached(target, "localhost").as_deref(), Some("shop/orders"), "{target}");
        }
        assert_eq!(reached("/shop/a.b", "localhost").as_deref(), Some("shop/a.b"));
    }

    #[test]
    fn other_paths_reach_nothing_whatever_the_host() {
        for target in [
            "/shop",
            "/shop/",
            "//orders",
            "/shop//orders",
            "/shop/orders//",
            "/shop/orders/more",
            "/shop/Orders",
            "/shop/orders-kn-broker",
            "*",
        ] {
            assert_eq!(reached(target, "orders.shop.svc"), None, "{target}");
        }
    }

    #[test]
    fn the_root_path_goes_by_host() {
        for host in ["orders.shop.svc", "Orders.SHOP.example.com:80", "orders-kn-broker.shop.svc"] {
            assert_eq!(reached("/?a", host).as_deref(), Some("shop/orders"), "{host}");
        }
        assert_eq!(reached("/", "odd-kn-broker.shop.svc").as_deref(), Some("shop/odd-kn-broker"));
        for host in ["", "localhost", "orders.shop", "a.b.shop.svc", "127.0.0.1:80", "[::1]:80"] {
            assert_eq!(reached("/", host), None, "{host}");
        }
    }

    #[test]
    fn the_path_wins_over_the_authority_and_that_over_the_host_header() {
        assert_eq!(reached("/lab/runs", "orders.shop.svc").as_deref(), Some("lab/runs"));
        assert_eq!(reached("http://runs.lab.svc/", "orders.shop.svc").as_deref(), Some("lab/runs"));
    }
}
