//! The flags that say whose tokens are accepted.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use switchyard_auth::identity::{Authenticator, FetchKeys, Published, Trust, issuer_url};
use switchyard_control::KubernetesAccess;
use url::Url;

use super::{Flags, Role};

#[derive(Debug, clap::Args)]
pub(crate) struct IdentityFlags {
    /// Accept events only with a bearer token, from senders that a policy allows
    #[arg(long, env = "SWITCHYARD_AUTHENTICATION_OIDC")]
    pub(crate) authentication_oidc: bool,
    /// Accept the tokens of these OpenID Connect issuers
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = issuer_url, env = "SWITCHYARD_OIDC_ISSUER")]
    oidc_issuer: Vec<Url>,
    /// PEM certificates to trust for those issuers, besides the system's
    #[arg(long, value_name = "FILE", requires = "oidc_issuer", env = "SWITCHYARD_OIDC_CA")]
    oidc_ca: Option<PathBuf>,
    /// Put before their subjects and groups, to keep them apart from service accounts
    #[arg(long, value_name = "TEXT", requires = "oidc_issuer", env = "SWITCHYARD_OIDC_PREFIX")]
    oidc_prefix: Option<String>,
    /// The claim in which they list a subject's groups
    #[arg(
        long,
        value_name = "CLAIM",
        default_value = "groups",
        env = "SWITCHYARD_OIDC_GROUPS_CLAIM"
    )]
    oidc_groups_claim: String,
    /// Accept the static tokens in this file: TOKEN,SUBJECT[,UID[,"GROUP,GROUP"]] on each line
    #[arg(long, value_name = "FILE", env = "SWITCHYARD_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

pub(crate) async fn authenticator(flags: &Flags) -> Result<Authenticator> {
    let (own, is_ingress) = (&flags.identity, flags.roles.contains(&Role::Ingress));
    let checks_senders = is_ingress && own.authentication_oidc;
    // Knative's `config-features` may turn authentication on at any time.
    let has_cluster = is_ingress && flags.kubernetes.is_on();
    let kubeconfig = flags.kubernetes.kubeconfig();
    if has_cluster && checks_senders {
        KubernetesAccess::load(kubeconfig.as_deref()).await?.client()?;
    }
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path)
            .with_context(|| format!("cannot read --oidc-ca {}", path.display()))
    };
    let authenticator = Authenticator::start(Trust {
        issuers: own.oidc_issuer.clone(),
        issuer_ca: own.oidc_ca.as_ref().map(read).transpose()?,
        prefix: own.oidc_prefix.clone().unwrap_or_default(),
        groups_claim: Some(own.oidc_groups_claim.clone()),
        cluster: has_cluster.then(|| service_account_keys(kubeconfig)),
        cluster_on_demand: !checks_senders,
        token_file: own.token_file.clone(),
    });
    let authenticator = authenticator.map_err(|error| anyhow!(error))?;
    if is_ingress && !checks_senders && authenticator.has_credentials() {
        tracing::warn!("the ingress asks for no token: that takes --authentication-oidc");
    }
    if checks_senders && !has_cluster && !authenticator.has_credentials() {
        tracing::warn!("no sender has a token: give --oidc-issuer or --token-file");
    }
    Ok(authenticator)
}

/// Asks the API server itself, since the issuer that it names is often out of a pod's reach.
fn service_account_keys(kubeconfig: Option<PathBuf>) -> FetchKeys {
    Box::new(move || {
        let published = published_by(kubeconfig.clone());
        Box::pin(async move { published.await.map_err(|error| format!("{error:#}")) })
    })
}

async fn published_by(kubeconfig: Option<PathBuf>) -> Result<Published> {
    let client = &KubernetesAccess::load(kubeconfig.as_deref()).await?.client()?;
    let discovery: Value =
        serde_json::from_str(&get(client, "/.well-known/openid-configuration").await?)?;
    let issuer = discovery["issuer"].as_str().context("its discovery document has no issuer")?;
    Ok(Published {
        issuer: issuer.into(),
        jwks: get(client, "/openid/v1/jwks").await?.into_bytes(),
    })
}

async fn get(client: &kube::Client, path: &str) -> Result<String> {
    let request = http::Request::get(path).body(Vec::new())?;
    client.request_text(request).await.with_context(|| format!("GET {path}"))
}
