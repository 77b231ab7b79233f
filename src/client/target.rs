//! Which objects a command is about.

use std::fmt;

use anyhow::bail;
use serde_json::{Value, json};
use switchyard_resources::text::printable;
use switchyard_resources::{Kind, Role};

use super::kinds::{self, ApiResource};
use super::output::{print, text};
use super::{Client, ClientArgs, Output};

/// One object.
pub(crate) struct Target {
    pub(crate) kind: ApiResource,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Target {
    pub(crate) fn of(object: &Value) -> Self {
        Self {
            kind: ApiResource::new(text(object, "/apiVersion"), text(object, "/kind")),
            namespace: text(object, "/metadata/namespace").to_owned(),
            name: text(object, "/metadata/name").to_owned(),
        }
    }

    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind: ApiResource::of(kind), namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn named(kind: &ApiResource, name: &str, args: &ClientArgs) -> anyhow::Result<Self> {
        if !kind.namespaced && name.contains('/') {
            bail!("a {} is in no namespace: give its name alone", kind.name);
        }
        let (namespace, name) = args.qualify(name)?;
        let namespace = if kind.namespaced { namespace } else { String::new() };
        Ok(Self { kind: kind.clone(), namespace, name })
    }

    pub(crate) fn collection(&self) -> String {
        self.kind.path(Some(&self.namespace))
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }

    /// What others refer to has a lower stage: it is applied first and deleted last.
    pub(crate) fn stage(&self) -> u8 {
        match self.kind.ours().map(|kind| (kind, kind.role())) {
            _ if !self.kind.namespaced => 0,
            Some((Kind::Broker, _)) => 2,
            Some((_, Role::Subscription)) => 3,
            // A Trigger gets only the events that come after it.
            Some((_, Role::Source)) => 4,
            Some((_, Role::Addressable | Role::Policy)) | None => 1,
        }
    }

    pub(crate) fn not_found(&self) -> String {
        let place = match self.namespace.as_str() {
            "" => String::new(),
            namespace => format!(" in namespace {namespace:?}"),
        };
        printable(&format!("{} {:?} not found{place}", self.kind.name, self.name))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(&format!("{}/{}", self.kind.qualified(), self.name)))
    }
}

/// Whether a Trigger, which is in `namespace`, is of the Broker of that namespace with this name.
pub(crate) fn is_of_broker(trigger: &Value, namespace: &str, name: &str) -> bool {
    match (text(trigger, "/spec/brokerRef/namespace"), text(trigger, "/spec/brokerRef/name")) {
        (_, "") => text(trigger, "/spec/broker") == name,
        (other, named) => named == name && ["", namespace].contains(&other),
    }
}

/// Splits `KIND NAME...` or `KIND/NAME NAME...` into kinds and names.
pub(crate) async fn kinds_and_names<'a>(
    client: &Client,
    kind: &'a str,
    names: &'a [String],
) -> anyhow::Result<(Vec<ApiResource>, Vec<&'a str>)> {
    let (kind, first) = kind.split_once('/').map_or((kind, None), |(k, name)| (k, Some(name)));
    let names = first.into_iter().chain(names.iter().map(String::as_str)).collect();
    Ok((kinds::resolve(client, kind).await?, names))
}

/// The arguments of the commands that read objects.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Such as `brokers`, `trigger`, `brokers,triggers` or `all`.
    kind: String,
    /// `NAME` or `NS/NAME`. With none, every object of the kind.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Look in every namespace.
    #[arg(short = 'A', long, env = "SWITCHYARD_ALL_NAMESPACES")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) all_namespaces: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

impl Selection {
    pub(crate) fn is_one_object(&self) -> bool {
        self.names.len() + usize::from(self.kind.contains('/')) == 1
    }

    /// The objects, by kind. A name that matches nothing is an error.
    pub(crate) async fn fetch(
        &self,
        client: &Client,
    ) -> anyhow::Result<Vec<(ApiResource, Vec<Value>)>> {
        let (kinds, names) = kinds_and_names(client, &self.kind, &self.names).await?;
        if self.all_namespaces && names.iter().any(|name| !name.contains('/')) {
            bail!("a name belongs to one namespace: write NS/NAME, or leave out -A");
        }
        let mut found = Vec::new();
        for kind in kinds {
            let mut objects = Vec::new();
            if names.is_empty() {
                let namespace = (!self.all_namespaces).then(|| self.client.namespace());
                objects = client.list(&kind.path(namespace)).await?;
            }
            for name in &names {
                let target = Target::named(&kind, name, &self.client)?;
                let Some(object) = client.find(&target.path()).await? else {
                    bail!(target.not_found());
                };
                objects.push(object);
            }
            found.push((kind, objects));
        }
        Ok(found)
    }

    pub(crate) fn nothing_found(&self) -> String {
        if self.all_namespaces {
            return "No resources found.".to_owned();
        }
        format!("No resources found in namespace {}.", self.client.namespace())
    }
}

/// What a command did to each object: lines as it goes, or one document at the end.
pub(crate) struct Report {
    output: Output,
    items: Vec<Value>,
}

impl Report {
    pub(crate) fn new(output: Output) -> Self {
        Self { output, items: Vec::new() }
    }

    pub(crate) fn add(&mut self, target: &Target, result: &str) -> anyhow::Result<()> {
        if self.output == Output::Text {
            return print(&format!("{target} {result}"));
        }
        self.items.push(json!({
            "apiVersion": target.kind.api_version, "kind": target.kind.name,
            "namespace": target.namespace, "name": target.name, "result": result,
        }));
        Ok(())
    }

    pub(crate) fn finish(self) -> anyhow::Result<()> {
        self.output.print(&json!({"items": self.items}), |_| String::new())
    }
}
