//! The Secret that holds an installation's sealing keys. The first process to start makes it.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::Value;
use switchyard_auth::sealing::SealingKey;
use switchyard_kafka::Sealing;
use switchyard_storage::{Storage, StorageError};
use switchyard_telemetry::Throttle;
use tokio::time::sleep;

use super::calls::{Failure, call};
use super::object_name;
use crate::store::retries::Retries;

const ENTRY: &str = "keys";
const LABEL: (&str, &str) = ("app.kubernetes.io/name", "switchyard");
const CHECK_PERIOD: Duration = Duration::from_secs(30);

pub struct SealingSecret {
    api: Api<Secret>,
    namespace: String,
    name: String,
}

impl SealingSecret {
    pub fn new(client: Client, namespace: &str, installation: &str) -> Self {
        let (api, name) = (Api::namespaced(client, namespace), Self::name(installation));
        Self { api, namespace: namespace.into(), name }
    }

    pub fn name(installation: &str) -> String {
        format!("{}-sealing-key", object_name(installation))
    }

    /// The keys in such a Secret, if it has any.
    pub fn keys_in(secret: Value) -> Vec<SealingKey> {
        let keys = serde_json::from_value(secret).ok().and_then(|it| parse(&text_of(&it)).ok());
        keys.unwrap_or_default()
    }

    /// Waits for the API server. From then on the Secret is made again if it is deleted, since
    /// nothing in `storage` could be read without it.
    pub async fn load(self, storage: &dyn Storage) -> Result<Vec<SealingKey>, String> {
        let (mut retries, throttle) = (Retries::new(), Throttle::new());
        let place = format!("Secret {}/{}", self.namespace, self.name);
        loop {
            match self.read_or_make(storage).await {
                Ok(text) => {
                    let keys = parse(&text).map_err(|why| format!("{place}: {why}"))?;
                    tokio::spawn(self.keep(text));
                    return Ok(keys);
                }
                Err(Trouble::Lasting(why)) => return Err(format!("{place}: {why}")),
                Err(Trouble::Passing(why)) if throttle.allows() => {
                    tracing::warn!("waiting for the sealing key in {place}: {why}");
                }
                Err(Trouble::Passing(_)) => {}
            }
            retries.pause().await;
        }
    }

    async fn read_or_make(&self, storage: &dyn Storage) -> Result<String, Trouble> {
        if let Some(text) = self.read().await? {
            return Ok(text);
        }
        match Sealing::check(storage).await {
            Ok(()) => {}
            // Another process may have made it a moment ago. A new key would hide that it is lost.
            Err(error @ StorageError::MissingKey(_)) => {
                let lost = || Trouble::Lasting(format!("it does not exist, and {error}"));
                return self.read().await?.ok_or_else(lost);
            }
            Err(error) => return Err(Trouble::Passing(error.to_string())),
        }
        let text = SealingKey::generate().map_err(|why| Trouble::Lasting(why.to_string()))?;
        self.create(&text).await?;
        tracing::info!("made Secret {}/{}; back it up", self.namespace, self.name);
        Ok(text)
    }

    async fn keep(self, mut text: String) {
        loop {
            sleep(CHECK_PERIOD).await;
            match self.read().await {
                Ok(Some(current)) if parse(&current).is_ok() => text = current,
                Ok(None) if self.create(&text).await.is_ok() => {
                    let Self { namespace, name, .. } = &self;
                    tracing::warn!("Secret {namespace}/{name} was deleted, and is made again");
                }
                _ => {}
            }
        }
    }

    async fn read(&self) -> Result<Option<String>, Failure> {
        Ok(call(self.api.get_opt(&self.name)).await?.as_ref().map(text_of))
    }

    async fn create(&self, text: &str) -> Result<(), Failure> {
        let labels = Some([(LABEL.0.into(), LABEL.1.into())].into());
        let secret = Secret {
            metadata: ObjectMeta { name: Some(self.name.clone()), labels, ..Default::default() },
            type_: Some("Opaque".into()),
            data: Some([(ENTRY.into(), ByteString(text.into()))].into()),
            ..Secret::default()
        };
        call(self.api.create(&PostParams::default(), &secret)).await.map(drop)
    }
}

enum Trouble {
    Passing(String),
    Lasting(String),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        if failure.is_refusal() {
            Self::Lasting(failure.message)
        } else {
            Self::Passing(failure.message)
        }
    }
}

fn text_of(secret: &Secret) -> String {
    let entry = secret.data.as_ref().and_then(|data| data.get(ENTRY));
    entry.map(|it| String::from_utf8_lossy(&it.0).into_owned()).unwrap_or_default()
}

fn parse(text: &str) -> Result<Vec<SealingKey>, String> {
    SealingKey::parse_all(text).map_err(|why| format!("its entry `{ENTRY}`: {why}"))
}
