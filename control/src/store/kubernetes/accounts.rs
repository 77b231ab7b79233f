//! The ServiceAccounts of senders, and their tokens.

use async_trait::async_trait;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use switchyard_model::{Seconds, Token, unix_now};
use tokio::sync::OnceCell;

use super::calls::{Failure, call};
use super::paths::owner_reference;
use crate::runtime::{Accounts, Sender};

/// Knative watches only the accounts that have it, which matters after a rollback.
const ACCOUNT_LABEL: (&str, &str) = ("eventing.knative.dev/oidc", "enabled");
/// The API server gives no shorter one.
const SHORTEST_LIFE: Seconds = 600;

pub(super) struct ServiceAccounts {
    client: Client,
    /// The API server's own audiences, and its issuer.
    reserved: OnceCell<Vec<String>>,
}

#[derive(Deserialize)]
struct Granted {
    spec: Asked,
    status: Grant,
}

#[derive(Deserialize)]
struct Asked {
    audiences: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    token: String,
    expiration_timestamp: jiff::Timestamp,
}

impl ServiceAccounts {
    pub(super) fn new(client: Client) -> Self {
        Self { client, reserved: OnceCell::new() }
    }

    async fn request(
        &self,
        sender: &Sender,
        audiences: &[&str],
        life: Seconds,
    ) -> Result<Granted, String> {
        let (api, name) = (self.api(sender), sender.account());
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"audiences": audiences, "expirationSeconds": life.max(SHORTEST_LIFE)},
        });
        let params = PostParams::default();
        let granted = call(api.create_subresource("token", &name, &params, &request)).await;
        granted.map_err(|error| format!("a token of ServiceAccount {name}: {error}"))
    }

    fn api(&self, sender: &Sender) -> Api<ServiceAccount> {
        Api::namespaced(self.client.clone(), sender.key.namespace())
    }
}

#[async_trait]
impl Accounts for ServiceAccounts {
    /// Makes the account, unless it is there. One that is not the sender's own is refused: its
    /// tokens would go to whoever wrote the Trigger.
    async fn ensure(&self, sender: &Sender) -> Result<(), String> {
        let (api, name) = (self.api(sender), sender.account());
        let failed = |error: Failure| format!("ServiceAccount {name}: {error}");
        let Some(present) = call(api.get_opt(&name)).await.map_err(failed)? else {
            let (account, params) = (account_of(sender), PostParams::default());
            return call(api.create(&params, &account)).await.map(drop).map_err(failed);
        };
        if present.owner_references().iter().any(|owner| *owner.uid == *sender.owner) {
            return Ok(());
        }
        let kind = sender.kind.name();
        Err(format!("ServiceAccount {name} exists and does not belong to this {kind}"))
    }

    async fn token(&self, sender: &Sender, audience: &str, life: Seconds) -> Result<Token, String> {
        let issued = unix_now();
        let Granted { status, .. } = self.request(sender, &[audience], life).await?;
        let expires = status.expiration_timestamp.as_second().try_into().unwrap_or_default();
        // Otherwise it would be asked for again at once, for ever.
        if expires < issued + SHORTEST_LIFE / 10 {
            return Err("a new token is already at its end; check the clocks".into());
        }
        Ok(Token { value: status.token, issued, expires })
    }

    /// A request that names no audience is given the API server's own. That token is thrown away.
    async fn is_reserved(&self, sender: &Sender, audience: &str) -> Result<bool, String> {
        let learn = || async {
            let Granted { spec, status } = self.request(sender, &[], SHORTEST_LIFE).await?;
            Ok::<_, String>(spec.audiences.into_iter().chain(issuer_of(&status.token)).collect())
        };
        Ok(self.reserved.get_or_try_init(learn).await?.iter().any(|it| it == audience))
    }
}

fn issuer_of(token: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["iss"].as_str().map(Into::into)
}

fn account_of(sender: &Sender) -> ServiceAccount {
    let owner = owner_reference(sender.kind, sender.key.name(), &sender.owner);
    let metadata = ObjectMeta {
        name: Some(sender.account()),
        labels: Some([(ACCOUNT_LABEL.0.into(), ACCOUNT_LABEL.1.into())].into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    };
    ServiceAccount { metadata, ..ServiceAccount::default() }
}
