//! What a Kubernetes cluster needs that a standalone server does not: namespaces and CRDs.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{JSON, Target};
use crate::{condition, eventually};

/// The API version of the kinds that stand in for addressables and sources.
pub const TEST_KINDS: &str = "conformance.switchyard.dev/v1";

const GROUP: &str = "conformance.switchyard.dev";
const NAMESPACES: &str = "/api/v1/namespaces";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

pub(super) struct Cluster {
    pub(super) own_crds: bool,
    /// The paths of the namespaces, CRDs and roles made here. No others are ever deleted.
    made: Mutex<HashSet<String>>,
    /// Those, and the ones that were there before.
    present: Mutex<HashSet<String>>,
}

impl Target {
    pub async fn cluster(config: kube::Config) -> Result<Self> {
        let target = Self::configured(config)?;
        let crd = target.fetch(&format!("{CRDS}/triggers.eventing.knative.dev")).await?.json();
        let selector = "/spec/versions/0/schema/openAPIV3Schema/properties/spec\
            /properties/filter/properties/selector";
        let own_crds = crd.pointer(selector).is_some();
        let cluster = Cluster { own_crds, made: Mutex::default(), present: Mutex::default() };
        Ok(Self { cluster: Some(Arc::new(cluster)), ..target })
    }

    /// Defines the kinds `Receiver` and `Emitter` of [`TEST_KINDS`], and lets controllers read
    /// them.
    pub async fn install_test_kinds(&self) -> Result<()> {
        if !self.is_kubernetes() {
            return Ok(());
        }
        for (kind, duck) in [("Receiver", "addressable"), ("Emitter", "source")] {
            let plural = format!("{}s", kind.to_lowercase());
            let metadata = json!({
                "name": format!("{plural}.{GROUP}"),
                "labels": { format!("duck.knative.dev/{duck}"): "true" },
            });
            let verbs = ["get", "list", "watch"];
            let rule = json!({ "apiGroups": [GROUP], "resources": [plural], "verbs": verbs });
            self.provide(CLUSTER_ROLES, json!({ "metadata": metadata, "rules": [rule] })).await?;
            let crd = json!({ "metadata": metadata, "spec": any_fields(kind, &plural) });
            self.provide(CRDS, crd).await?;
            eventually(&format!("the kind {kind} to be served"), async || {
                let crd = self.fetch(&format!("{CRDS}/{plural}.{GROUP}")).await?.json();
                ensure!(condition(&crd, "Established")["status"] == "True", "{}", crd["status"]);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub async fn remove_test_kinds(&self) -> Result<()> {
        for collection in [CRDS, CLUSTER_ROLES] {
            for plural in ["receivers", "emitters"] {
                self.withdraw(&format!("{collection}/{plural}.{GROUP}")).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn provide_namespace(&self, name: &str) -> Result<()> {
        let labels = json!({ "app.kubernetes.io/created-by": "switchyard-conformance" });
        self.provide(NAMESPACES, json!({ "metadata": { "name": name, "labels": labels } })).await
    }

    pub(crate) async fn withdraw_namespace(&self, name: &str) -> Result<()> {
        self.withdraw(&format!("{NAMESPACES}/{name}")).await
    }

    /// Creates a cluster-wide object unless it exists.
    async fn provide(&self, collection: &str, object: Value) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("{collection}/{name}");
        if cluster.present.lock().contains(&path) {
            return Ok(());
        }
        // Noted first, since an interrupted request may still take effect.
        let first = cluster.made.lock().insert(path.clone());
        let response = self.write(Method::POST, collection, JSON, &object).await?;
        if first && response.status != 201 {
            cluster.made.lock().remove(&path);
        }
        if response.status != 409 {
            response.expect_success().with_context(|| format!("creating {path}"))?;
        } else if !first {
            cluster.made.lock().insert(path.clone());
        }
        cluster.present.lock().insert(path);
        Ok(())
    }

    async fn withdraw(&self, path: &str) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        if !cluster.made.lock().remove(path) {
            return Ok(());
        }
        cluster.present.lock().remove(path);
        self.discard(path).await
    }
}

fn any_fields(kind: &str, plural: &str) -> Value {
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let (mut schema, mut status) = (anything.clone(), anything);
    // The status is a second write. With no conditions until then, the object would pass for ready.
    status["default"] = json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] });
    schema["properties"] = json!({ "status": status });
    json!({
        "group": GROUP,
        "scope": "Namespaced",
        "names": { "kind": kind, "plural": plural },
        "versions": [{
            "name": "v1",
            "served": true,
            "storage": true,
            "subresources": { "status": {} },
            "schema": { "openAPIV3Schema": schema },
        }],
    })
}
