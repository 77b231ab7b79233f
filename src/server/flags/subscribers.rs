//! The flags that say where tenants may have events sent.

use std::net::SocketAddr;
use std::sync::Arc;

use switchyard_auth::address::{AddressPolicy, AddressRule};
use url::Url;

#[derive(Debug, clap::Args)]
pub(crate) struct SubscriberFlags {
    /// Let subscribers and tenants' Kafka clusters be on loopback [default: true, but false with --kubernetes]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new(), env = "SWITCHYARD_ALLOW_LOOPBACK_SUBSCRIBERS")]
    allow_loopback_subscribers: Option<bool>,
    /// Let them be only in these ranges, hosts and *.DOMAINs
    #[arg(
        long,
        value_name = "CIDR|HOST,...",
        value_delimiter = ',',
        env = "SWITCHYARD_ALLOW_SUBSCRIBERS"
    )]
    allow_subscribers: Vec<AddressRule>,
    /// Refuse them in these, even if allowed
    #[arg(
        long,
        value_name = "CIDR|HOST,...",
        value_delimiter = ',',
        env = "SWITCHYARD_DENY_SUBSCRIBERS"
    )]
    deny_subscribers: Vec<AddressRule>,
}

impl SubscriberFlags {
    pub(crate) fn policy<'a>(
        &self,
        on_kubernetes: bool,
        own_listeners: impl IntoIterator<Item = SocketAddr>,
        ingress_urls: impl IntoIterator<Item = &'a Url>,
    ) -> Arc<AddressPolicy> {
        let origin = |url: &Url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?));
        Arc::new(AddressPolicy {
            refuse_loopback: !self.allow_loopback_subscribers.unwrap_or(!on_kubernetes),
            allow: self.allow_subscribers.clone(),
            deny: self.deny_subscribers.clone(),
            own_listeners: own_listeners.into_iter().collect(),
            ingress: ingress_urls.into_iter().filter_map(origin).collect(),
        })
    }
}
