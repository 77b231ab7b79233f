//! Kinds of object, and finding the one a user means.

use anyhow::bail;
use serde_json::Value;
use switchyard_resources::{
    API_VERSION, Kind, collection_path, group_of, is_namespaced, nearest, plural_of,
};

use super::Client;
use super::output::{list, text};

const SHORT_NAMES: [(&str, &str); 3] =
    [("cm", "configmaps"), ("ns", "namespaces"), ("svc", "services")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiResource {
    pub(crate) api_version: String,
    pub(crate) name: String,
    pub(crate) plural: String,
    pub(crate) namespaced: bool,
}

impl ApiResource {
    pub(crate) fn new(api_version: &str, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            name: name.to_owned(),
            plural: plural_of(name),
            namespaced: is_namespaced(api_version, name),
        }
    }

    pub(crate) fn of(kind: Kind) -> Self {
        Self::new(kind.api_versions()[0], kind.name())
    }

    /// Which of Switchyard's own kinds this is, if any.
    pub(crate) fn ours(&self) -> Option<Kind> {
        Kind::of(&self.api_version, &self.name)
    }

    /// The collection in one namespace or, with `None`, in all.
    pub(crate) fn path(&self, namespace: Option<&str>) -> String {
        collection_path(&self.api_version, &self.plural, namespace.filter(|_| self.namespaced))
    }

    /// As kubectl writes it: `broker.eventing.knative.dev`, or `configmap`.
    pub(crate) fn qualified(&self) -> String {
        let name = format!("{}.{}", self.name.to_lowercase(), group_of(&self.api_version));
        name.trim_end_matches('.').to_owned()
    }

    fn answers_to(&self, word: &str) -> bool {
        let (name, group) = word.split_once('.').unwrap_or((word, ""));
        let name = SHORT_NAMES.iter().find(|short| short.0 == name).map_or(name, |short| short.1);
        (name == self.plural || self.name.eq_ignore_ascii_case(name))
            && (group.is_empty() || group == group_of(&self.api_version))
    }
}

/// The kinds in a list such as `brokers,Trigger`. `all` stands for Switchyard's own.
pub(crate) async fn resolve(client: &Client, words: &str) -> anyhow::Result<Vec<ApiResource>> {
    let ours = [Kind::Broker, Kind::Trigger].map(ApiResource::of);
    let mut kinds = Vec::new();
    for word in words.to_lowercase().split(',') {
        match ours.iter().find(|kind| kind.answers_to(word)) {
            Some(kind) => kinds.push(kind.clone()),
            None if word == "all" => kinds.extend(all(client).await?),
            None => kinds.push(choose(&discover(client).await?, word)?),
        }
    }
    Ok(kinds)
}

/// A cluster may lack the CRDs of sinks, sources and policies.
async fn all(client: &Client) -> anyhow::Result<Vec<ApiResource>> {
    let mut kinds = Vec::new();
    for kind in Kind::ALL.map(ApiResource::of) {
        if kind.api_version == API_VERSION || is_served(client, &kind).await? {
            kinds.push(kind);
        }
    }
    Ok(kinds)
}

async fn is_served(client: &Client, kind: &ApiResource) -> anyhow::Result<bool> {
    // Kubernetes answers for a version that it lacks with no `Status`, so its list is asked first.
    let groups = client.get("/apis").await?;
    let mut versions = list(&groups, "/groups").iter().flat_map(|group| list(group, "/versions"));
    if !versions.any(|version| text(version, "/groupVersion") == kind.api_version) {
        return Ok(false);
    }
    let resources = client.find(&format!("/apis/{}", kind.api_version)).await?;
    Ok(served(&kind.api_version, &resources.unwrap_or_default()).contains(kind))
}

fn choose(known: &[ApiResource], word: &str) -> anyhow::Result<ApiResource> {
    let matching: Vec<_> = known.iter().filter(|kind| kind.answers_to(word)).collect();
    // The core API comes first, and has no group by which to ask for it.
    match matching[..] {
        [kind] => return Ok(kind.clone()),
        [kind, ..] if kind.api_version == "v1" => return Ok(kind.clone()),
        [first, second, ..] => {
            bail!("{word:?} could be {:?} or {:?}", first.qualified(), second.qualified())
        }
        [] => {}
    }
    match nearest(word, known.iter().flat_map(|kind| [kind.plural.as_str(), &kind.name])) {
        Some(meant) => bail!("there is no kind {word:?}; did you mean {meant:?}?"),
        None => bail!("the server holds nothing of the kind {word:?}"),
    }
}

async fn discover(client: &Client) -> anyhow::Result<Vec<ApiResource>> {
    let mut kinds = served("v1", &client.get("/api/v1").await?);
    for group in list(&client.get("/apis").await?, "/groups") {
        let mut in_group: Vec<ApiResource> = Vec::new();
        for version in list(group, "/versions") {
            let api_version = text(version, "/groupVersion");
            let resources = client.find(&format!("/apis/{api_version}")).await?;
            let mut found = served(api_version, &resources.unwrap_or_default());
            found.retain(|kind| in_group.iter().all(|seen| seen.plural != kind.plural));
            in_group.extend(found);
        }
        kinds.extend(in_group);
    }
    Ok(kinds)
}

fn served(api_version: &str, resources: &Value) -> Vec<ApiResource> {
    list(resources, "/resources")
        .iter()
        .filter(|resource| !text(resource, "/name").contains('/'))
        .map(|resource| ApiResource {
            api_version: api_version.to_owned(),
            name: text(resource, "/kind").to_owned(),
            plural: text(resource, "/name").to_owned(),
            namespaced: resource["namespaced"] == true,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_found_by_any_of_its_names() {
        let known = [
            ApiResource::new("v1", "Service"),
            ApiResource::new("serving.knative.dev/v1", "Service"),
            ApiResource::new("a.example/v1", "Queue"),
            ApiResource::new("b.example/v1", "Queue"),
        ];
        for word in ["service", "services", "svc"] {
            assert_eq!(choose(&known, word).unwrap(), known[0]);
        }
        assert_eq!(choose(&known, "services.serving.knative.dev").unwrap(), known[1]);
        assert!(choose(&known, "queues").unwrap_err().to_string().contains("queue.b.example"));
        assert!(choose(&known, "servces").unwrap_err().to_string().contains("\"services\""));
    }
}
