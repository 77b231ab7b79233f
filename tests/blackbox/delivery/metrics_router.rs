//! The metrics router in config/examples, served as it is.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use switchyard_conformance::{Context, Inlet, Message, Subscriber, ensure_eq, envelope};
use switchyard_testkit::process::Installation;

scenarios!(both: the_metrics_router_example_sends_each_sample_where_it_says);

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/examples/metrics-router.yaml");
const SERVICES: &str = "quarantine sandbox dedicated short-term hosts cluster databases \
    applications warehouse alerts archive general";

/// A metric's name, tags and data fields, then each SERVICE/TRIGGER that must get it.
const SAMPLES: &str = r#"
redis.commands type=counter data.value=-1 -> quarantine/negative-counters
node.fs.used.percent data.value=140 -> quarantine/impossible-percentages
node.cpu.idle env=dev data.synthetic=true -> quarantine/synthetic
grpc.calls data.run="load-7" -> quarantine/load-tests
jvm.heap data.unit="furlongs" -> quarantine/unknown-units
node.cpu.idle env=local tenant=acme -> sandbox/development
redis.keys env=staging -> sandbox/staging
grpc.calls env=pr-128 -> sandbox/previews
jvm.heap host=web-canary -> sandbox/canaries
node.load1 host=mac-spare -> sandbox/laptops
node.cpu.core0.idle tenant=acme -> dedicated/acme
redis.keys tenant=globex region=us-east-1 -> dedicated/globex
grpc.calls tenant=trial-9 -> dedicated/trials
etcd.leader region=eu-gov-1 -> dedicated/government
nginx.requests host=edge-12 -> dedicated/edge
node.cpu.core11.idle -> short-term/per-core-cpu
grpc.latency.bucket -> short-term/histogram-buckets
node.cpu.idle env=production -> hosts/cpu
node.swap.free data.unit="bytes" -> hosts/memory
node.disk.nvme0.reads -> hosts/disks
node.fs.used.percent data.value=40 -> hosts/filesystems
node.net.eth0.received -> hosts/network
node.load15 -> hosts/load
node.gpu3.temperature -> hosts/gpus
kube.container.restarts type=counter -> cluster/pods
kube.statefulset.replicas -> cluster/workloads
kube.cronjob.failures -> cluster/jobs
kube.apiserver.requests -> cluster/api-server
etcd.leader -> cluster/etcd
coredns.queries -> cluster/dns
pgbouncer.clients -> databases/postgres
mariadb.queries -> databases/mysql
redis.keys tenant=globex region=eu-west-1 -> databases/redis
opensearch.shards -> databases/search
kafka.consumer.billing.lag -> databases/kafka-lag
kafka.broker2.partitions -> databases/kafka-brokers
rabbitmq.queued -> databases/rabbitmq
http.status.503 -> applications/http-errors
http.latency.p99 -> applications/http-latency
grpc.calls data.synthetic=false -> applications/grpc
envoy.requests host=edge-12 tenant=other -> applications/proxies
jvm.heap -> applications/jvm
go.goroutines -> applications/go
cache.sessions.misses -> applications/caches
query.seconds data.value=2.5 -> applications/slow-queries
shop.orders.placed -> warehouse/orders
shop.refunds.total -> warehouse/payments
shop.signups -> warehouse/sign-ups
experiment.new-cart.variant -> warehouse/experiments
cost.compute data.currency="USD" -> warehouse/cloud-costs archive/finance
shop.payments.total -> warehouse/payments archive/finance
etcd.leader severity=critical -> cluster/etcd alerts/paging
boiler.pressure severity=critical -> general/everything-else alerts/paging
query.seconds data.value=0.2 -> general/everything-else
http.status.200 -> general/everything-else
go.allocations type=counter -> general/everything-else
"#;

fn sample(id: &str, words: &str) -> Result<Message> {
    let mut event = envelope(id, json!({ "type": "gauge", "data": { "value": 1 } }));
    for word in words.split(' ') {
        let (name, value) = word.split_once('=').unwrap_or(("subject", word));
        match name.strip_prefix("data.") {
            Some(field) => event["data"][field] = serde_json::from_str::<Value>(value)?,
            None => event[name] = json!(value),
        }
    }
    Ok(Message::structured(&event))
}

async fn the_metrics_router_example_sends_each_sample_where_it_says(
    site: &Installation,
) -> Result<()> {
    let mut services = Vec::new();
    let mut flags = vec!["-f".to_owned(), EXAMPLE.to_owned()];
    for name in SERVICES.split(' ') {
        let subscriber = Subscriber::accepting()?;
        flags.push(format!("--service={name}={}", subscriber.url));
        services.push((name, subscriber));
    }
    let node = site.start(&flags.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let cx = Context::new(node.target().clone(), "default");

    let (mut samples, mut expected) = (Vec::new(), Vec::new());
    for (words, places) in SAMPLES.lines().filter_map(|line| line.split_once(" -> ")) {
        let id = format!("sample-{}", samples.len());
        samples.push(sample(&id, words)?);
        let places = places.split(' ').filter_map(|place| place.split_once('/'));
        expected.extend(places.map(|(service, trigger)| (service, trigger, id.clone())));
    }
    let triggers = cx.target.list_like(&cx.trigger("any", "")).await?;
    let names: BTreeSet<_> =
        triggers.iter().filter_map(|t| t["metadata"]["name"].as_str()).collect();
    ensure_eq!(names, expected.iter().map(|(_, trigger, _)| *trigger).collect::<BTreeSet<_>>());
    let ordered =
        |t: &&Value| t["metadata"]["annotations"]["switchyard.dev/route-order"].is_string();
    ensure_eq!(triggers.iter().filter(ordered).count(), 50);
    for name in names {
        cx.target.wait_ready(&cx.trigger(name, "")).await?;
    }

    let broker = cx.target.wait_ready(&cx.named_broker("metrics")).await?;
    let url = broker["status"]["address"]["url"].as_str().unwrap_or_default();
    Inlet::new(url).send_all(samples).await?;
    let expect_arrivals = async || {
        for (name, subscriber) in &services {
            let own = expected.iter().filter(|(service, ..)| service == name);
            subscriber.expect_routed(own.map(|(_, trigger, id)| (*trigger, id.as_str()))).await?;
        }
        anyhow::Ok(())
    };
    expect_arrivals().await?;
    // Stopping drains any delivery that should not have been.
    node.terminate().await?;
    expect_arrivals().await
}
