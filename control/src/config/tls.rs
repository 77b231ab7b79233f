//! What the control plane knows of the installation's own TLS.

use switchyard_auth::tls::Authority;
use url::Url;

use super::ControlConfig;

#[derive(Clone, Debug, Default)]
pub struct ControlTls {
    /// The base of each `https` address, where the ingress itself speaks TLS.
    pub ingress_url: Option<Url>,
    /// Shown as the `CACerts` of those addresses, and trusted for the leader's admin address.
    pub authority: Authority,
}

impl ControlConfig {
    /// The bases of the ingress's addresses, `https` first.
    pub(crate) fn ingress_urls(&self) -> impl Iterator<Item = &Url> {
        let secure = self.tls.ingress_url.iter().filter(|url| **url != self.ingress_url);
        secure.chain([&self.ingress_url])
    }
}
