//! The Kafka router in config/examples, changed only in its address and the prefix of its topics.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, ensure_eq};
use switchyard_testkit::process::{Installation, Kcat, Record};

use super::{SINKS, SOURCES};
use crate::support::fleet::DELIVERIES;
use crate::support::scenario::scaled;

scenarios!(both: the_kafka_router_example_routes_by_pod_and_keeps_each_hosts_order);

const ROUTER: &str = include_str!("../../../config/examples/kafka-router.yaml");
const TOPICS: &str = include_str!("../../../config/examples/kafka-router-topics.yaml");
/// A measurement for each pattern, which no other pattern matches.
const MATCHED: &str = "cpu cpu_core12 swap disk diskio_reads net netstat_udp load15 kernel_forks \
    gpu0_heat container_cpu_seconds container_memory_rss container_network_sent container_fs_used \
    kube_pod_restarts kube_statefulset_replicas kube_cronjob_runs kubelet_pods etcd_leader \
    coredns_queries http_requests http_latency_p99 http_status_503 grpc_server_calls nginx_active \
    envoy_retries haproxy_sessions tls_handshakes dns_query_time websocket_open pgbouncer_clients \
    mariadb_queries redis_keys memcached_items mongodb_cursors opensearch_shards kafka_billing_lag \
    rabbitmq_queued nats_messages cache_pages_misses jvm_heap go_routines python_gc_runs \
    nodejs_handles process_files orders_placed payments_total refunds_total logins_total disk_errors";
const UNMATCHED: &str = "boiler_pressure cpus load2 http_status_100 kafka_partitions";
const MONEY: [&str; 3] = ["orders_placed", "payments_total", "refunds_total"];
const HOSTS_PER_FORMAT: usize = 6;

/// The values of each host's records, in order.
type ByHost = BTreeMap<String, Vec<String>>;

struct Sample<'a> {
    measurement: &'a str,
    host: String,
    pod: Option<&'a str>,
    env: &'a str,
    number: usize,
}

impl Sample<'_> {
    fn written_as(&self, format: &str) -> String {
        let Self { measurement, host, pod, env, number } = self;
        if format == "influx" {
            let pod = pod.map(|pod| format!(",pod={pod}")).unwrap_or_default();
            return format!("{measurement},host={host},env={env}{pod} value={number}i");
        }
        let mut record =
            json!({ "measurement": measurement, "host": host, "env": env, "value": number });
        if let Some(pod) = pod {
            record["pod"] = json!(pod);
        }
        record.to_string()
    }

    fn topics(&self) -> Vec<String> {
        let store = match self.pod {
            _ if UNMATCHED.split(' ').any(|it| it == self.measurement) => "metrics.default".into(),
            Some(pod @ ("web" | "db")) => format!("metrics-{pod}"),
            _ => "metrics.unassigned".into(),
        };
        let copied = MONEY.contains(&self.measurement) && self.env == "production";
        [store].into_iter().chain(copied.then(|| "metrics.finance".into())).collect()
    }
}

/// Every measurement from every host.
fn samples(format: &str) -> Vec<Sample<'static>> {
    let pods = [Some("web"), Some("db"), Some("web"), Some("db"), Some("no-topic"), None];
    let measurements = MATCHED.split(' ').chain(UNMATCHED.split(' '));
    let count = measurements.clone().count() * scaled(1, 100);
    let of_each_host = |(number, measurement)| {
        (0..HOSTS_PER_FORMAT).map(move |host| Sample {
            measurement,
            host: format!("{format}-{host}"),
            pod: pods[(host + number / 20) % pods.len()],
            env: if host == 0 { "staging" } else { "production" },
            number,
        })
    };
    measurements.cycle().take(count).enumerate().flat_map(of_each_host).collect()
}

async fn the_kafka_router_example_routes_by_pod_and_keeps_each_hosts_order(
    site: &Installation,
) -> Result<()> {
    let patterns = ROUTER.matches("\n        - glob:").count();
    ensure_eq!((patterns, MATCHED.split(' ').count()), (50, 50));
    let kcat = Kcat::new(site)?;
    for (file, manifests) in [("topics.yaml", TOPICS), ("router.yaml", ROUTER)] {
        let manifests = manifests.replace("127.0.0.1:9092", &kcat.kafka.bootstrap);
        site.write(file, &manifests.replace("metrics", &kcat.topic("metrics")))?;
    }
    let node = site.start(&["-f", "topics.yaml", "-f", "router.yaml"]).await?;
    let cx = Context::new(node.target().clone(), "default");
    for name in ["topic-web", "topic-db"] {
        cx.target.wait_ready(&cx.object(SINKS, "KafkaSink", name)).await?;
    }

    let mut expected = BTreeMap::<String, ByHost>::new();
    for format in ["json", "influx"] {
        let mut lines = Vec::new();
        for sample in samples(format) {
            let value = sample.written_as(format);
            // The key is not the host itself, so that only `extract` can make it so.
            lines.push(format!("agent-of-{}|{value}", sample.host));
            for topic in sample.topics() {
                let by_host = expected.entry(topic).or_default();
                by_host.entry(sample.host.clone()).or_default().push(value.clone());
            }
        }
        let garbled = format!("{{{format}");
        lines.push(format!("garbled-{format}|{garbled}"));
        let default = expected.entry("metrics.default".into()).or_default();
        default.insert(format!("garbled-{format}"), vec![garbled]);

        cx.target.wait_ready(&cx.object(SOURCES, "KafkaSource", format)).await?;
        kcat.produce(&kcat.topic(&format!("metrics.{format}")), &["-K|"], &lines).await?;
    }
    ensure_eq!(expected.len(), 5, "topics that get samples");
    let total = expected.values().flat_map(ByHost::values).map(Vec::len).sum::<usize>();
    cx.wait_counter(DELIVERIES, &[("outcome", "delivered")], total as u64).await?;
    // Stopping drains any delivery that should not have been.
    node.terminate().await?;

    for (topic, by_host) in expected {
        let records = kcat.records(&kcat.topic(&topic)).await?;
        expect_in_order(&records, &by_host).context(topic)?;
    }
    Ok(())
}

fn expect_in_order(records: &[Record], expected: &ByHost) -> Result<()> {
    let (mut found, mut partitions) = (ByHost::new(), BTreeMap::new());
    for record in records {
        let host = record.key.clone().with_context(|| format!("no key: {record:?}"))?;
        let first = *partitions.entry(host.clone()).or_insert(record.partition);
        ensure_eq!(record.partition, first, "the partition of {host}");
        found.entry(host).or_default().push(record.value.clone());
    }
    ensure_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (host, values) in expected {
        ensure_eq!(found[host], *values, "the records of {host}");
    }
    let in_use: BTreeSet<_> = partitions.values().collect();
    ensure!(in_use.len() > 1, "every host is in the partition {in_use:?}");
    Ok(())
}
