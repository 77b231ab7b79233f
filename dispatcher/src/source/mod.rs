//! KafkaSources: each has a task that keeps this process in the source's consumer group, and each
//! partition that the group gives it has a task that moves records to the sink.

mod appending;
mod conversion;
mod feed;
mod metrics;
mod outlet;
mod redriving;
mod sending;
mod traced;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use switchyard_filter::Extractor;
use switchyard_kafka::{PartitionClaim, SourceFetchers, SourceMember};
use switchyard_model::{SourceRoute, Uid};
use switchyard_telemetry::Throttle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::conversion::Converter;
use self::feed::Feed;
use self::metrics::Counters;
use self::outlet::Outlet;
use crate::supervisor::Services;

/// The pause after a failure that is not the sink's.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long attempts in flight may take once their partition is revoked. The group waits longer.
const DRAIN: Duration = Duration::from_secs(20);

struct Shared {
    services: Arc<Services>,
    fetchers: SourceFetchers,
}

/// One version of one source.
struct Source {
    route: Arc<SourceRoute>,
    extractor: Extractor,
    outlet: Outlet,
    counters: Counters,
    warnings: Throttle,
}

/// Runs the routing table's sources until `shutdown`, then drains and commits.
pub(crate) async fn run(services: Arc<Services>, shutdown: CancellationToken) {
    let mut tables = services.routes.subscribe();
    let shared = Arc::new(Shared { services, fetchers: SourceFetchers::default() });
    let mut running = HashMap::<Uid, watch::Sender<Arc<SourceRoute>>>::new();
    let mut tasks = JoinSet::new();
    loop {
        let table = tables.borrow_and_update().clone();
        running.retain(|uid, it| table.kafka_sources().contains_key(uid) && !it.is_closed());
        for (uid, route) in table.kafka_sources() {
            let versions = running.entry(uid.clone()).or_insert_with(|| {
                let (sender, versions) = watch::channel(route.clone());
                tasks.spawn(follow(shared.clone(), versions));
                sender
            });
            versions.send_if_modified(|known| std::mem::replace(known, route.clone()) != *route);
        }
        tokio::select! {
            () = shutdown.cancelled() => break,
            Ok(()) = tables.changed() => {}
            Some(_) = tasks.join_next() => {}
        }
    }
    drop(running);
    while tasks.join_next().await.is_some() {}
}

/// Serves each version of a source in turn, until their sender is dropped.
async fn follow(shared: Arc<Shared>, mut versions: watch::Receiver<Arc<SourceRoute>>) {
    let warnings = Throttle::new();
    while versions.has_changed().is_ok() {
        let route = versions.borrow_and_update().clone();
        if route.delivery.is_none() || route.consumers == 0 {
            let _ = versions.changed().await;
            continue;
        }
        let joined = tokio::select! {
            joined = join(&shared, &route) => joined,
            _ = versions.changed() => continue,
        };
        let problem = match joined {
            Ok((source, member)) => match serve(source, member, &mut versions).await {
                Ending::Outdated => continue,
                Ending::Dismissed => "its partitions were lost".into(),
            },
            Err(problem) => problem,
        };
        if warnings.allows() {
            let (namespace, source) = (&route.namespace, &route.name);
            tracing::warn!(namespace, source, problem, "a KafkaSource will join its group again");
        }
        let _ = tokio::time::timeout(RETRY_PAUSE, versions.changed()).await;
    }
}

async fn join(
    shared: &Shared,
    route: &Arc<SourceRoute>,
) -> Result<(Arc<Source>, SourceMember), String> {
    let (services, version) = (shared.services.clone(), route.clone());
    let compiled = tokio::task::spawn_blocking(move || Source::new(services, version));
    let source = compiled.await.map_err(|error| error.to_string())??;
    let connection =
        shared.services.connections.get(&route.access).await.map_err(|it| it.to_string())?;
    let (topics, group) = (route.topics.clone(), route.group.clone());
    let member = SourceMember::join(connection, &shared.fetchers, topics, group).await;
    Ok((Arc::new(source), member.map_err(|error| error.to_string())?))
}

enum Ending {
    Outdated,
    Dismissed,
}

async fn serve(
    source: Arc<Source>,
    mut member: SourceMember,
    versions: &mut watch::Receiver<Arc<SourceRoute>>,
) -> Ending {
    let mut partitions = JoinSet::new();
    let ending = loop {
        tokio::select! {
            biased;
            _ = versions.changed() => break Ending::Outdated,
            Some(_) = partitions.join_next() => {}
            claim = member.next_claim() => match claim {
                Some(claim) => _ = partitions.spawn(move_records(source.clone(), claim)),
                None => break Ending::Dismissed,
            },
        }
    };
    member.leave(async { while partitions.join_next().await.is_some() {} }).await;
    ending
}

async fn move_records(source: Arc<Source>, claim: PartitionClaim) {
    let revoked = claim.revoked.clone();
    // One replica at a time has this partition, and with it the redriven dead letters.
    let redrives =
        claim.partition == 0 && source.route.topics.first().is_some_and(|it| **it == *claim.topic);
    let converter = Converter::new(&source.route, &claim.topic, claim.partition);
    let feed = Feed::new(&source, claim, converter);
    let moving = async {
        match &source.route.broker {
            Some(broker) => appending::run(&source, broker, feed, &revoked).await,
            None => sending::run(&source, feed, &revoked).await,
        }
    };
    let redriving = async {
        if redrives {
            Box::pin(redriving::run(&source, &revoked)).await;
        }
    };
    let overdue = async {
        revoked.cancelled().await;
        sleep(DRAIN).await;
    };
    tokio::select! {
        _ = futures_util::future::join(moving, redriving) => {}
        () = overdue => {}
    }
}

impl Source {
    fn new(services: Arc<Services>, route: Arc<SourceRoute>) -> Result<Self, String> {
        Ok(Self {
            extractor: Extractor::compile(&route.extract, route.influx)?,
            outlet: Outlet::new(services, &route),
            counters: Counters::of(&route),
            warnings: Throttle::new(),
            route,
        })
    }

    fn warn(&self, what: &str, problem: impl std::fmt::Display) {
        if self.warnings.allows() {
            let (namespace, source) = (&self.route.namespace, &self.route.name);
            tracing::warn!(namespace, source, %problem, "{what}");
        }
    }
}

/// Whether the wait ran its course.
async fn pause(wait: Duration, revoked: &CancellationToken) -> bool {
    !revoked.is_cancelled() && revoked.run_until_cancelled(sleep(wait)).await.is_some()
}
