//! Where a delivery goes. Each kind of destination has a transport.

use std::sync::Arc;

use switchyard_model::{Endpoint, Uid};
use url::Url;

use crate::http::{Clients, Target};

pub(crate) enum Destination {
    Http(Http),
    /// Written to directly, with no request to its URL.
    KafkaSink(KafkaSink),
}

pub(crate) struct Http {
    /// For logs and dead letters.
    pub(crate) name: Arc<str>,
    pub(crate) target: Arc<Target>,
    pub(crate) server: Server,
    /// What the sender's token must be for, if it needs one.
    pub(crate) audience: Option<String>,
}

/// Who answers at a URL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Server {
    OwnBroker,
    OwnSink,
    Foreign,
}

pub(crate) struct KafkaSink {
    pub(crate) name: Arc<str>,
    pub(crate) uid: Uid,
}

impl Destination {
    /// Its idle connections count against `namespace`. With `hides_path` it is named by its origin
    /// alone, for a URL whose path may be another tenant's secret.
    pub(crate) fn new(
        endpoint: &Endpoint,
        namespace: &str,
        hides_path: bool,
        clients: &Clients,
    ) -> Self {
        let shown = |name: Arc<str>| if hides_path { origin_of(&name).into() } else { name };
        let server = match endpoint {
            Endpoint { sink: Some(uid), .. } => {
                let name = shown(endpoint.url.to_string().into());
                return Self::KafkaSink(KafkaSink { name, uid: uid.clone() });
            }
            Endpoint { own_broker: true, .. } => Server::OwnBroker,
            Endpoint { own_sink: true, .. } => Server::OwnSink,
            _ => Server::Foreign,
        };
        let target = clients.target(endpoint, namespace);
        let name = shown(target.name.clone());
        Self::Http(Http { name, target, server, audience: endpoint.audience.clone() })
    }
}

pub(crate) fn origin_of(url: &str) -> String {
    Url::parse(url).map(|url| url.origin().ascii_serialization() + "/").unwrap_or_default()
}
