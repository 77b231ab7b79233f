//! `switchyard rollback`: hands each Trigger's place back to Knative's Kafka broker.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use switchyard_control::{PINNED_GROUP, SealingSecret};
use switchyard_dispatcher::positions::Positions;
use switchyard_kafka::{Connections, KafkaConfig, KafkaStorage, Sealing};
use switchyard_model::{BrokerRoute, Offset, RoutingTable, TriggerRoute};
use switchyard_resources::{BROKER_CLASS, Kind};
use switchyard_revisions::Routes;
use switchyard_storage::Storage;

use crate::client::kinds::ApiResource;
use crate::client::output::{counted, remark, text};
use crate::client::target::Target;
use crate::client::{Client, ClientArgs, table};
use crate::server::flags::sealing::SealingFlags;
use crate::server::flags::{installation, key_value};
use crate::server::kafka_secret;

const KNATIVE_CLASS: &str = "Kafka";
const CONCURRENT_TRIGGERS: usize = 4;
/// It reads no events, only revisions and checkpoints.
const MAX_RECORD_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The Brokers to hand back [default: all of class Kafka, or with -n those of one namespace].
    #[arg(value_name = "NS/BROKER")]
    brokers: Vec<String>,
    /// The Kafka cluster, as given to `serve`.
    #[arg(long, env = "SWITCHYARD_KAFKA", value_name = "HOST:PORT,...")]
    kafka: String,
    /// The folder with the cluster's Secret, as given to `serve`.
    #[arg(long, env = "SWITCHYARD_KAFKA_SECRET", value_name = "DIR")]
    kafka_secret: Option<PathBuf>,
    /// A librdkafka setting, as given to `serve`.
    #[arg(long, env = "SWITCHYARD_KAFKA_OPTION", hide_env_values = true)]
    #[arg(value_name = "K=V", value_parser = key_value)]
    kafka_option: Vec<(String, String)>,
    #[command(flatten)]
    sealing: SealingFlags,
    /// The installation, as given to `serve`.
    #[arg(long, env = "SWITCHYARD_INSTALLATION", value_name = "NAME")]
    #[arg(default_value = "switchyard", value_parser = installation)]
    installation: String,
    /// Show the offsets and write nothing.
    #[arg(long, env = "SWITCHYARD_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    client: ClientArgs,
}

/// What was done for one Trigger.
#[derive(Default, Serialize)]
struct Handover {
    namespace: String,
    trigger: String,
    topic: String,
    group: String,
    /// By partition.
    offsets: Vec<Offset>,
    /// The records from those offsets on, matching or not.
    lag: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

struct Rollback<'a> {
    client: &'a Client,
    storage: &'a KafkaStorage,
    args: &'a Args,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let client = args.client.client();
    let brokers = chosen_brokers(&args, &client).await?;
    let sealing = sealing(&args, &client).await?;
    let config = KafkaConfig {
        bootstrap: args.kafka.clone(),
        credentials: kafka_secret::read(args.kafka_secret.as_deref())?,
        installation: args.installation.clone(),
        options: args.kafka_option.clone(),
        replication_factor: None,
        max_record_bytes: MAX_RECORD_BYTES,
        address_policy: None,
    };
    let connections = Connections::new(&args.installation, MAX_RECORD_BYTES);
    let storage = KafkaStorage::connect_with_pool(config, connections.clone()).await;
    let storage = storage.context("cannot connect to Kafka")?.with_sealing(sealing);
    let handovers =
        Rollback { client: &client, storage: &storage, args: &args }.all(&brokers).await;
    storage.close().await;
    connections.close().await;
    let handovers = handovers?;
    args.client.output.print(&json!({ "items": handovers }), |_| describe(&handovers, &args))?;
    let failed = handovers.iter().filter(|it| it.error.is_some()).count();
    ensure!(failed == 0, "{} could not be handed back", counted(failed, "Trigger"));
    Ok(())
}

/// It only reads, so the keys of a namesake in another namespace do no harm.
async fn sealing(args: &Args, client: &Client) -> Result<Sealing> {
    let mut keys = args.sealing.read()?;
    if keys.is_empty() {
        let name = SealingSecret::name(&args.installation);
        match client.list(&format!("/api/v1/secrets?fieldSelector=metadata.name%3D{name}")).await {
            Ok(secrets) => keys.extend(secrets.into_iter().flat_map(SealingSecret::keys_in)),
            Err(error) => remark(format_args!("cannot look for the Secret {name}: {error}")),
        }
    }
    Ok(Sealing::new(keys))
}

async fn chosen_brokers(args: &Args, client: &Client) -> Result<Vec<Value>> {
    let is_knatives =
        |broker: &Value| broker["metadata"]["annotations"][BROKER_CLASS] == KNATIVE_CLASS;
    let mut brokers = Vec::new();
    for given in &args.brokers {
        let (namespace, name) = args.client.qualify(given)?;
        let broker = client.get(&Target::new(Kind::Broker, &namespace, &name).path()).await?;
        ensure!(is_knatives(&broker), "Broker {namespace}/{name} is not of class {KNATIVE_CLASS}");
        brokers.push(broker);
    }
    if args.brokers.is_empty() {
        let path = ApiResource::of(Kind::Broker).path(args.client.namespace.as_deref());
        brokers.extend(client.list(&path).await?.into_iter().filter(is_knatives));
    }
    ensure!(!brokers.is_empty(), "there is no Broker of class {KNATIVE_CLASS}");
    Ok(brokers)
}

impl Rollback<'_> {
    async fn all(&self, brokers: &[Value]) -> Result<Vec<Handover>> {
        let routes = Routes::follow(self.storage).await.context("cannot read the routing table")?;
        routes.catch_up().await?;
        let table = routes.current();
        let mut served = Vec::new();
        for broker in brokers {
            // By name, since the route of a restored object keeps the UID that it first had.
            let Target { namespace, name, .. } = Target::of(broker);
            match table.broker_named(&namespace, &name) {
                Some(route) => served.push(route),
                None => remark(format_args!(
                    "Broker {namespace}/{name} was never taken over, and is left as it is"
                )),
            }
        }
        let installation = &self.args.installation;
        ensure!(!served.is_empty(), "the installation {installation} serves none of these Brokers");
        let mut handovers = Vec::new();
        for broker in served {
            handovers.extend(self.broker(&table, broker).await);
        }
        handovers.sort_by(|a, b| (&a.namespace, &a.trigger).cmp(&(&b.namespace, &b.trigger)));
        Ok(handovers)
    }

    async fn broker(&self, table: &RoutingTable, broker: &BrokerRoute) -> Vec<Handover> {
        let positions = Positions::read(self.storage, broker).await;
        let hand_over = async |trigger: &TriggerRoute| {
            let mut handover = Handover {
                namespace: trigger.namespace.clone(),
                trigger: trigger.name.clone(),
                topic: broker.topic().to_owned(),
                ..Handover::default()
            };
            let result = match &positions {
                Ok(positions) => self.trigger(broker, trigger, positions, &mut handover).await,
                Err(error) => Err(error.clone().into()),
            };
            match result {
                Ok(exists) => exists.then_some(handover),
                Err(error) => Some(Handover { error: Some(format!("{error:#}")), ..handover }),
            }
        };
        let triggers = table.triggers_of(&broker.uid);
        let live = triggers.values().filter(|trigger| !trigger.deleted);
        let handovers = stream::iter(live).map(|it| hand_over(it)).buffered(CONCURRENT_TRIGGERS);
        handovers.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    /// Returns whether the Trigger still exists.
    async fn trigger(
        &self,
        broker: &BrokerRoute,
        route: &TriggerRoute,
        positions: &Positions,
        handover: &mut Handover,
    ) -> Result<bool> {
        let path = Target::new(Kind::Trigger, &route.namespace, &route.name).path();
        let Some(trigger) = self.client.find(&path).await? else { return Ok(false) };
        let pinned = trigger["status"]["annotations"][PINNED_GROUP].as_str();
        let pinned = pinned.filter(|group| !group.is_empty());
        let unsettled = positions.unsettled(route);
        handover.group = pinned.unwrap_or(text(&trigger, "/metadata/uid")).to_owned();
        handover.offsets = unsettled.iter().map(|range| range.start).collect();
        handover.lag = unsettled.iter().map(|range| range.end - range.start).sum();
        if self.args.dry_run {
            return Ok(true);
        }
        self.storage.commit_offsets(&broker.log, &handover.group, &handover.offsets).await?;
        if pinned.is_none() {
            // Otherwise Knative would name a new group, and start it at the end.
            let patch = json!({ "status": { "annotations": { PINNED_GROUP: handover.group } } });
            let path = format!("{path}/status");
            let pinning = self.client.request(Method::PATCH, &path, Some(&patch));
            pinning.await.context("cannot pin the group in the Trigger's status")?;
        }
        Ok(true)
    }
}

fn describe(handovers: &[Handover], args: &Args) -> String {
    let success = if args.dry_run { "not written (dry run)" } else { "written" };
    let row = |it: &Handover| {
        let result = it.error.as_deref().unwrap_or(success).to_owned();
        let trigger = format!("{}/{}", it.namespace, it.trigger);
        vec![trigger, it.group.clone(), it.lag.to_string(), result]
    };
    let header = ["TRIGGER", "GROUP", "LAG", "OFFSETS"];
    table::with_header(&header, handovers.iter().map(row))
}
