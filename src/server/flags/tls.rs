//! The TLS flags of `serve`, and what follows from them for listeners and addresses.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use switchyard_auth::tls::{Acceptor, Authority, PlainText, ServingCertificate};
use switchyard_control::ControlTls;
use url::Url;

use super::{Flags, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Encryption {
    /// The ingress speaks http only
    Disabled,
    /// Both http and https
    Permissive,
    /// Only https
    Strict,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct TlsFlags {
    /// The PEM certificate chain of the ingress and admin addresses; read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key", env = "SWITCHYARD_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert", env = "SWITCHYARD_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// The private authority that signed it: shown as CACerts in addresses, and trusted among nodes
    #[arg(long, value_name = "FILE", env = "SWITCHYARD_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Whether senders may or must use TLS [default: strict with --tls-cert, else disabled]
    #[arg(long, value_name = "MODE", ignore_case = true, env = "SWITCHYARD_TRANSPORT_ENCRYPTION")]
    transport_encryption: Option<Encryption>,
    /// The base of each Broker's https URL [default: --ingress-url, with https]
    #[arg(long, value_name = "URL", value_parser = https_url, env = "SWITCHYARD_INGRESS_TLS_URL")]
    ingress_tls_url: Option<Url>,
}

/// The files, loaded and followed.
pub(crate) struct Tls {
    pub(crate) ingress: Acceptor,
    pub(crate) admin: Acceptor,
    authority: Authority,
}

impl Tls {
    pub(crate) fn load(flags: &Flags) -> Result<Self> {
        let TlsFlags { tls_cert, tls_key, tls_ca, ingress_tls_url, .. } = &flags.tls;
        let mode = flags.tls.mode();
        let is_disabled = mode == Encryption::Disabled;
        ensure!(
            is_disabled || tls_cert.is_some() || !flags.roles.contains(&Role::Ingress),
            "--transport-encryption needs --tls-cert and --tls-key on a node with the ingress role"
        );
        ensure!(
            !is_disabled || ingress_tls_url.is_none(),
            "--ingress-tls-url needs --transport-encryption permissive or strict"
        );
        let authority = tls_ca.clone().map(Authority::follow).transpose();
        let authority = authority.map_err(|cause| anyhow!("--tls-ca: {cause}"))?;
        let (mut ingress, mut admin) = Default::default();
        if let Some((chain, key)) = tls_cert.clone().zip(tls_key.clone()) {
            let certificate = ServingCertificate::follow(chain, key)
                .map_err(|cause| anyhow!("--tls-cert and --tls-key: {cause}"))?;
            let plain_text = match mode {
                Encryption::Permissive => PlainText::Served,
                Encryption::Disabled | Encryption::Strict => PlainText::Refused,
            };
            // Each listener has its own bound on handshakes, so senders cannot lock operators out.
            admin = Acceptor::new(certificate.clone(), plain_text)?;
            if !is_disabled {
                ingress = Acceptor::new(certificate, plain_text)?;
            }
        }
        Ok(Self { ingress, admin, authority: authority.unwrap_or_default() })
    }

    /// The base of `status.address`, and what else the controller must know.
    pub(crate) fn announce(&self, flags: &Flags, ingress: SocketAddr) -> Result<(Url, ControlTls)> {
        let (url, ingress_url) = flags.tls.ingress_urls(flags.ingress_url.as_ref(), ingress)?;
        Ok((url, ControlTls { ingress_url, authority: self.authority.clone() }))
    }
}

impl TlsFlags {
    fn mode(&self) -> Encryption {
        self.transport_encryption.unwrap_or(match self.tls_cert {
            Some(_) => Encryption::Strict,
            None => Encryption::Disabled,
        })
    }

    /// The base of `status.address`, and that of the address with our own TLS.
    fn ingress_urls(&self, given: Option<&Url>, addr: SocketAddr) -> Result<(Url, Option<Url>)> {
        let with_scheme = |scheme| match given.cloned() {
            Some(mut url) => match url.set_scheme(scheme) {
                Ok(()) => Ok(url),
                Err(()) => Err(anyhow!("--ingress-url cannot take the scheme {scheme}")),
            },
            None => url_of(scheme, addr),
        };
        let secure = self.ingress_tls_url.clone().map_or_else(|| with_scheme("https"), Ok)?;
        Ok(match self.mode() {
            // An https URL is then that of a proxy in front.
            Encryption::Disabled => (with_scheme(given.map_or("http", Url::scheme))?, None),
            Encryption::Permissive => (with_scheme("http")?, Some(secure)),
            Encryption::Strict => (secure.clone(), Some(secure)),
        })
    }
}

/// A wildcard address is no place to send to, so loopback stands in for it.
pub(crate) fn url_of(scheme: &str, mut addr: SocketAddr) -> Result<Url> {
    if addr.ip().is_unspecified() {
        addr.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("{scheme}://{addr}").parse()?)
}

fn https_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or("expected a URL that starts https://")
}

#[cfg(test)]
mod tests {
    use super::Encryption::{Disabled, Permissive, Strict};
    use super::*;

    #[test]
    fn the_mode_decides_the_schemes_of_the_ingress() {
        for (mode, given, secure, expected) in [
            (Disabled, "", "", "http://127.0.0.1/"),
            (Disabled, "https://proxy/in", "", "https://proxy/in"),
            (Permissive, "", "", "http://127.0.0.1/ https://127.0.0.1:80/"),
            (Permissive, "http://in", "", "http://in/ https://in/"),
            (Permissive, "https://in:8080", "", "http://in:8080/ https://in:8080/"),
            (Permissive, "http://in", "https://tls:8443", "http://in/ https://tls:8443/"),
            (Strict, "http://in:8080/a", "", "https://in:8080/a https://in:8080/a"),
        ] {
            let flags = TlsFlags {
                transport_encryption: Some(mode),
                ingress_tls_url: secure.parse().ok(),
                ..TlsFlags::default()
            };
            let (given, addr) = (given.parse().ok(), "0.0.0.0:80".parse().unwrap());
            let (url, secure) = flags.ingress_urls(given.as_ref(), addr).unwrap();
            let urls: Vec<String> = [url].into_iter().chain(secure).map(Into::into).collect();
            assert_eq!(urls.join(" "), expected);
        }
    }
}
