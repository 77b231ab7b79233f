//! Who serves the kinds that have no class. On our own CRDs we do. On Knative's its controllers
//! may be running, so we serve only the kinds that we are told to take.

use std::collections::HashMap;

use kube::Client;
use switchyard_model::{RoutingTable, Uid};
use switchyard_resources::Kind;

use super::calls::{self, Failure};
use super::paths::CRDS;
use crate::config::KubernetesConfig;
use crate::key::Key;
use crate::kinds::row;

/// The label that tells our own CRDs from Knative's.
const OWN_CRD: (&str, &str) = ("app.kubernetes.io/name", "switchyard");

pub(super) struct Classless {
    left: Vec<String>,
    taken: Vec<String>,
    /// Whether each kind's CRD is ours, where it could be read.
    own_crds: HashMap<Kind, bool>,
    /// Stands in for a CRD that may not be read.
    pub(super) is_brokers_crd_own: bool,
    /// The objects that stay ours whoever's the CRD is.
    served: HashMap<Key, Uid>,
}

impl Classless {
    pub(super) fn new(config: &KubernetesConfig) -> Self {
        let (left, taken) = (config.left_kinds.clone(), config.taken_kinds.clone());
        Self { left, taken, own_crds: HashMap::new(), is_brokers_crd_own: false, served: [].into() }
    }

    pub(super) fn keep_routed(&mut self, table: &RoutingTable) {
        for kind in Kind::ALL.map(row).into_iter().filter(|it| it.is_classless()) {
            self.served.extend(kind.routed(table).into_iter().map(|it| (it.key, it.uid)));
        }
    }

    pub(super) fn keep(&mut self, key: Key, uid: Uid) {
        self.served.insert(key, uid);
    }

    /// Returns what was known before.
    pub(super) fn note_crd(&mut self, kind: Kind, is_own: bool) -> Option<bool> {
        self.own_crds.insert(kind, is_own)
    }

    /// `uid` is `None` if nothing is at `key` now.
    pub(super) fn serves(&self, kind: Kind, key: &Key, uid: Option<&Uid>) -> bool {
        let is_in = |kinds: &[String]| kinds.iter().any(|it| it == kind.name());
        let was_served = || self.served.get(key).is_some_and(|it| uid.is_none_or(|uid| uid == it));
        let is_own_crd = self.own_crds.get(&kind).unwrap_or(&self.is_brokers_crd_own);
        !is_in(&self.left) && (*is_own_crd || is_in(&self.taken) || was_served())
    }
}

/// Whether the kind's CRD is ours. One that is not installed is a 404.
pub(super) async fn is_own_crd(client: &Client, kind: Kind) -> Result<bool, Failure> {
    let crd = calls::get(client, &format!("{CRDS}/{}.{}", kind.plural(), kind.group())).await?;
    let absent = || Failure { code: Some(404), message: "it is not installed".into() };
    Ok(crd.ok_or_else(absent)?.metadata.labels.get(OWN_CRD.0).is_some_and(|it| it == OWN_CRD.1))
}
