//! Leading: winning the Lease, listing the resources, and running the reconcilers and the writer.

use std::sync::Arc;

use kube::Client;
use switchyard_resources::{DEFAULT_BROKER_CLASS, GROUP};
use switchyard_routing::Routes;
use switchyard_storage::{Result, Storage, StorageError};
use switchyard_telemetry::Throttle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::KubernetesConfig;
use super::cache::Cache;
use super::calls::{self, Retries};
use super::claims::Claims;
use super::cluster::Cluster;
use super::kinds::RECONCILED;
use super::lease::Election;
use super::namesakes::Vacancies;
use super::removal::CRDS;
use super::watches::LOAD_LIMIT;
use crate::live::Observer;
use crate::{ControlConfig, binding, reconcile};

/// The label that tells our own CRDs from Knative's.
const OWN_CRD: (&str, &str) = ("app.kubernetes.io/name", "switchyard");
/// Its UID is the nearest thing that a cluster has to an identity.
const LANDMARK: &str = "/api/v1/namespaces/kube-system";

pub(crate) struct Candidate {
    pub(crate) client: Client,
    pub(crate) kubernetes: KubernetesConfig,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) routes: Routes,
    pub(crate) observer: Arc<Observer>,
    pub(crate) config: Arc<ControlConfig>,
}

impl Candidate {
    /// Leads whenever it can, until `stop`. Any failure resigns, which lets a healthier process in.
    pub(crate) async fn run(self, stop: CancellationToken) {
        let duration = self.kubernetes.lease_duration;
        let mut election = Election::new(self.client.clone(), &self.config, duration);
        stop.run_until_cancelled(self.campaign(&mut election)).await;
        election.resign().await;
    }

    async fn campaign(&self, election: &mut Election) {
        let (mut retries, throttle) = (Retries::new(), Throttle::new());
        loop {
            election.win().await;
            let led = tokio::select! {
                led = self.lead() => led,
                () = election.hold() => Err(StorageError::Unavailable("the Lease was lost".into())),
            };
            if let Err(error) = led
                && throttle.allows()
            {
                tracing::warn!(%error, "cannot lead; campaigning again");
            }
            election.resign().await;
            retries.pause().await;
        }
    }

    async fn lead(&self) -> Result<()> {
        let term = CancellationToken::new();
        let _ends_with_this = term.clone().drop_guard();
        let mut cache = Cache::new(&self.kubernetes, self.default_class().await);
        cache.enforces_policies = self.config.authorization.is_some();
        let identity = identity(&self.client).await?;
        let rebind_from = self.kubernetes.rebind_from.as_deref();
        binding::bind(&*self.storage, &self.routes.current(), &identity, rebind_from).await?;
        let claims = Claims::take_over(&*self.storage).await?;
        self.routes.catch_up().await?;
        cache.vacancies = Vacancies::of(&self.routes.current(), &claims.inherited);
        let cluster = Cluster::new(self.client.clone(), self.config.clone(), cache, claims, term);
        cluster.spawn(cluster.clone().watch_trust_bundles());
        cluster.watch_telemetry_configs();
        // The reconcilers stop serving what the cache lacks, so they wait for all of it.
        for kind in &RECONCILED {
            let listed = CancellationToken::new();
            cluster.spawn(cluster.clone().watch_kind(kind, listed.clone()));
            if kind.is_optional() {
                let _ = timeout(LOAD_LIMIT, listed.cancelled()).await;
            } else {
                listed.cancelled().await;
            }
        }
        tracing::info!("this node leads");
        let (storage, routes) = (self.storage.clone(), self.routes.clone());
        tokio::select! {
            result = reconcile::run(cluster.clone(), storage, routes, self.config.clone()) => result,
            () = cluster.write_forever() => Ok(()),
            () = super::edge::run(&cluster, &self.observer, &self.routes) => Ok(()),
        }
    }

    /// On Knative's CRDs, a Broker with no class is for Knative's webhook to assign.
    async fn default_class(&self) -> Option<String> {
        if let Some(class) = &self.kubernetes.default_class {
            return Some(class.clone());
        }
        let (mut retries, throttle) = (Retries::new(), Throttle::new());
        loop {
            let why = match calls::get(&self.client, &format!("{CRDS}/brokers.{GROUP}")).await {
                Ok(Some(crd)) => {
                    let ours = crd.metadata.labels.get(OWN_CRD.0).is_some_and(|it| it == OWN_CRD.1);
                    return ours.then(|| DEFAULT_BROKER_CLASS.into());
                }
                Ok(None) => "it is not installed".into(),
                Err(error) if error.is_refusal() => {
                    tracing::warn!(%error, "Brokers with no class are left alone; set --default-broker-class");
                    return None;
                }
                Err(error) => error.message,
            };
            if throttle.allows() {
                tracing::warn!("waiting for the CRD brokers.{GROUP}: {why}");
            }
            retries.pause().await;
        }
    }
}

/// Empty if this account may not know.
async fn identity(client: &Client) -> Result<String> {
    match calls::get(client, LANDMARK).await {
        Ok(namespace) => Ok(namespace.map(|it| it.metadata.uid).unwrap_or_default()),
        Err(error) if error.is_refusal() => {
            tracing::warn!(%error, "cannot check that the stored Brokers are this cluster's");
            Ok(String::new())
        }
        Err(error) => Err(StorageError::Unavailable(format!("the API server: {error}"))),
    }
}
