//! The ServiceAccounts of Triggers and KafkaSources, and their tokens.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use switchyard_resources::{API_VERSION, SOURCE_BETA_API_VERSION, Sender};
use switchyard_routing::{Seconds, Token, unix_now};

use super::calls::{Failure, call};
use crate::reconcile::Applicant;

/// Knative watches only the accounts that have it, which matters after a rollback.
const ACCOUNT_LABEL: (&str, &str) = ("eventing.knative.dev/oidc", "enabled");
/// The API server gives no shorter one.
const SHORTEST_LIFE: Seconds = 600;

pub(crate) struct Accounts(pub(super) Client);

#[derive(Deserialize)]
struct Granted {
    status: Grant,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    token: String,
    expiration_timestamp: jiff::Timestamp,
}

impl Accounts {
    /// Makes the account, unless it is there. One that is not the applicant's own is refused: its
    /// tokens would go to whoever wrote the Trigger.
    pub(crate) async fn ensure(&self, applicant: &Applicant) -> Result<(), String> {
        let (api, name) = (self.api(applicant), applicant.account());
        let failed = |error: Failure| format!("ServiceAccount {name}: {error}");
        let Some(present) = call(api.get_opt(&name)).await.map_err(failed)? else {
            let (account, params) = (account_of(applicant), PostParams::default());
            return call(api.create(&params, &account)).await.map(drop).map_err(failed);
        };
        if present.owner_references().iter().any(|owner| *owner.uid == *applicant.uid) {
            return Ok(());
        }
        let kind = applicant.sender.kind();
        Err(format!("ServiceAccount {name} exists and does not belong to this {kind}"))
    }

    pub(crate) async fn token(
        &self,
        applicant: &Applicant,
        audience: &str,
        life: Seconds,
    ) -> Result<Token, String> {
        let (api, name, issued) = (self.api(applicant), applicant.account(), unix_now());
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"audiences": [audience], "expirationSeconds": life.max(SHORTEST_LIFE)},
        });
        let params = PostParams::default();
        let granted = call(api.create_subresource("token", &name, &params, &request)).await;
        let Granted { status } =
            granted.map_err(|error| format!("a token of ServiceAccount {name}: {error}"))?;
        let expires = status.expiration_timestamp.as_second().try_into().unwrap_or_default();
        // Otherwise it would be asked for again at once, for ever.
        if expires < issued + SHORTEST_LIFE / 10 {
            return Err("a new token is already at its end; check the clocks".into());
        }
        Ok(Token { value: status.token, issued, expires })
    }

    fn api(&self, applicant: &Applicant) -> Api<ServiceAccount> {
        Api::namespaced(self.0.clone(), applicant.key.namespace())
    }
}

/// The garbage collector deletes it with its owner.
fn account_of(applicant: &Applicant) -> ServiceAccount {
    let api_version = match applicant.sender {
        Sender::Trigger => API_VERSION,
        Sender::KafkaSource => SOURCE_BETA_API_VERSION,
    };
    let owner = OwnerReference {
        api_version: api_version.into(),
        kind: applicant.sender.kind().into(),
        name: applicant.key.name().into(),
        uid: applicant.uid.to_string(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    let metadata = ObjectMeta {
        name: Some(applicant.account()),
        labels: Some([(ACCOUNT_LABEL.0.into(), ACCOUNT_LABEL.1.into())].into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    };
    ServiceAccount { metadata, ..ServiceAccount::default() }
}
