//! The settings of the Kubernetes store.

use std::path::Path;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::authorization::AuthorizationMode;
use super::features::Features;
use crate::error::ControlError;

#[derive(Clone, Debug)]
pub struct KubernetesConfig {
    /// `None` in a process that never leads.
    pub access: Option<KubernetesAccess>,
    pub classes: Vec<String>,
    /// The class of a Broker that names none. `None` goes by whose CRDs are installed.
    pub default_class: Option<String>,
    /// The kinds that another controller serves, by name.
    pub left_kinds: Vec<String>,
    /// Those that are served though their CRDs are Knative's.
    pub taken_kinds: Vec<String>,
    /// The default mode, if the operator chose one.
    pub given_authorization_mode: Option<AuthorizationMode>,
    /// What Knative's `config-features` demands. The leader fills it in for its term.
    pub features: Features,
    /// In whole seconds.
    pub lease_duration: Duration,
    /// The cluster whose storage this one may take over, by the UID of its `kube-system`.
    pub rebind_from: Option<String>,
}

/// Where the API server is, and who this process is to it.
#[derive(Clone, Debug)]
pub struct KubernetesAccess(Box<kube::Config>);

impl KubernetesAccess {
    /// Reads the file, or else `KUBECONFIG` or the pod's account. It makes no request.
    pub async fn load(kubeconfig: Option<&Path>) -> Result<Self, ControlError> {
        let mut config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(unusable)?;
                let options = KubeConfigOptions::default();
                kube::Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
            }
            None => kube::Config::infer().await.map_err(unusable)?,
        };
        // Every caller has retries of its own, and a deadline that hidden ones would use up.
        config.default_retry = false;
        Ok(Self(Box::new(config)))
    }

    pub fn namespace(&self) -> &str {
        &self.0.default_namespace
    }

    pub fn client(&self) -> Result<kube::Client, ControlError> {
        kube::Config::clone(&self.0).try_into().map_err(unusable)
    }
}

fn unusable(error: impl std::error::Error) -> ControlError {
    ControlError::Kubernetes(error.to_string())
}
