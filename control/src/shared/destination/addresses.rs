//! The addresses at which the ingress takes events for a Broker or a KafkaSink.

use switchyard_resources::Addressable;
use url::Url;

use crate::config::ControlConfig;
use crate::key::Key;
use crate::runtime::{Problem, Verdict};

/// `https` comes first, so a ref prefers it. There are none if TLS is required and not served.
pub(crate) struct Addresses(Vec<Addressable>);

impl Addresses {
    /// `own_host` is the object's URL under a host name of its own, which our certificate does
    /// not name. `by_path` makes its URL from a base.
    pub(crate) fn new(
        config: &ControlConfig,
        own_host: Option<String>,
        by_path: impl Fn(&Url) -> String,
    ) -> Self {
        let address = |base: &Url| {
            let is_our_tls = config.tls.ingress_url.as_ref() == Some(base);
            Addressable {
                name: Some(base.scheme().into()),
                url: own_host.clone().filter(|_| !is_our_tls).or_else(|| Some(by_path(base))),
                ca_certs: config.tls.authority.pem().filter(|_| base.scheme() == "https"),
                audience: None,
            }
        };
        let served = config.ingress_urls().filter(|_| config.offers_tls() || !config.is_tls_only());
        Self(served.map(address).collect())
    }

    /// `status.address` and `status.addresses`. The former is `http` for as long as that is served.
    pub(crate) fn shown(self) -> (Option<Addressable>, Vec<Addressable>) {
        (self.0.last().cloned(), self.0)
    }

    /// The one that a ref to `what` means.
    pub(crate) fn chosen(self, name: Option<&str>, what: &str) -> Verdict<Addressable> {
        let name = name.filter(|name| !name.is_empty());
        let found = self.0.into_iter().find(|it| name.is_none() || it.name.as_deref() == name);
        found.ok_or_else(|| {
            let named = name.map(|name| format!(" named {name:?}")).unwrap_or_default();
            Problem::new("NotAddressable", format!("{what} has no address{named}"))
        })
    }
}

pub(crate) fn broker_url(ingress: &Url, namespace: &str, name: &str) -> String {
    format!("{}/{namespace}/{name}", ingress.as_str().trim_end_matches('/'))
}

pub(crate) fn sink_url(ingress: &Url, sink: &Key) -> String {
    let base = ingress.as_str().trim_end_matches('/');
    format!("{base}/{}/kafkasinks/{}", sink.namespace(), sink.name())
}
