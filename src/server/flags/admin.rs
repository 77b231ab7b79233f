//! The flags that say who may use the admin port.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use switchyard_auth::identity::Authenticator;
use switchyard_control::{Gate, Grant, KubernetesConfig};

#[derive(Debug, clap::Args)]
pub(crate) struct AdminFlags {
    /// Authenticate callers of the admin API on loopback too, as on any other address
    #[arg(long, env = "SWITCHYARD_ADMIN_AUTHENTICATION")]
    admin_authentication: bool,
    /// The audience of tokens for the admin API
    #[arg(long, value_name = "NAME", default_value = "switchyard-admin", value_parser = clap::builder::NonEmptyStringValueParser::new(), env = "SWITCHYARD_ADMIN_AUDIENCE")]
    pub(crate) admin_audience: String,
    /// A right in the admin API, such as user:ann=write:shop or group:ops=read:*
    #[arg(long, value_name = "WHO=RIGHT", value_delimiter = ';', env = "SWITCHYARD_ADMIN_GRANT")]
    admin_grant: Vec<Grant>,
    /// Also serve /metrics, /healthz and /readyz here, with no authentication
    #[arg(long, value_name = "ADDR", env = "SWITCHYARD_METRICS_ADDR")]
    pub(crate) metrics_addr: Option<SocketAddr>,
    /// Serve CPU profiles at /debug/pprof/profile, on the admin and metrics ports
    #[arg(long, env = "SWITCHYARD_PROFILING")]
    pub(crate) profiling: bool,
}

impl AdminFlags {
    /// Fails where the API would be left open beyond loopback.
    pub(crate) fn gate(
        &self,
        addr: SocketAddr,
        authenticator: &Authenticator,
        kubernetes: Option<&KubernetesConfig>,
    ) -> Result<Gate> {
        let why = if !addr.ip().to_canonical().is_loopback() {
            format!("--admin-addr {addr} is not on loopback, so the admin API")
        } else if self.admin_authentication {
            "--admin-authentication".to_owned()
        } else if !self.admin_grant.is_empty() {
            "--admin-grant".to_owned()
        } else {
            if authenticator.has_credentials() {
                tracing::info!("the admin API is open on loopback; see --admin-authentication");
            }
            return Ok(Gate::open());
        };
        let audience = self.admin_audience.clone();
        if let Some(kubernetes) = kubernetes {
            ensure!(
                self.admin_grant.is_empty(),
                "--admin-grant is for a standalone server; with --kubernetes, use RBAC"
            );
            return Ok(Gate::kubernetes(kubernetes.access.as_ref(), audience)?);
        }
        ensure!(
            authenticator.has_credentials(),
            "{why} needs a way of authentication: give --token-file or --oidc-issuer"
        );
        Ok(Gate::standalone(authenticator.clone(), audience, self.admin_grant.clone()))
    }
}
