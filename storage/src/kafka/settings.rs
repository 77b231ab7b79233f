//! The only way to make a Kafka client, so that none is made without its credentials.

use std::sync::LazyLock;

use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, ClientContext};

use super::access::Credentials;
use super::ffi::{Authenticated, Native};

/// OpenSSL's own way to name the roots, which `probe` would override.
static ROOTS_ARE_NAMED: LazyLock<bool> = LazyLock::new(|| {
    ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some())
});

#[derive(Clone)]
pub(super) struct ClientSettings {
    config: ClientConfig,
    credentials: Credentials,
}

impl ClientSettings {
    pub(super) fn new(mut config: ClientConfig, credentials: &Credentials) -> Self {
        if !credentials.is_plain_text() {
            credentials.apply(&mut config);
        }
        // An OpenSSL that is linked in does not know where this system keeps its roots.
        let has_roots = ["ssl.ca.pem", "ssl.ca.location"].iter().any(|it| config.get(it).is_some());
        if !has_roots && !*ROOTS_ARE_NAMED {
            config.set("ssl.ca.location", "probe");
        }
        Self { config, credentials: credentials.clone() }
    }

    pub(super) fn create_with_context<C, T>(&self, context: C) -> KafkaResult<Authenticated<T>>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C> + Native,
    {
        Authenticated::new(self.config.create_with_context(context)?, &self.credentials)
    }
}
