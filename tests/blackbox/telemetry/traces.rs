//! Traces, as a collector receives them.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Authority, Context, Inlet, Message, Reply, Subscriber, ensure_eq, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat, Node};
use switchyard_testkit::{Collector, Span};

scenarios!(kafka: one_trace_follows_an_event_from_process_to_process);
scenarios!(embedded:
    sampled_traces_are_flushed_over_https_at_shutdown,
    a_collector_that_hangs_holds_up_no_event,
);

const SENDER: &str = "00000000000000a1";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const DELAY: &str = "OTEL_BSP_SCHEDULE_DELAY";
const SPANS: &str = "switchyard_spans_total";

async fn start(site: &Installation, flags: &[&str], variables: &[(&str, &str)]) -> Result<Node> {
    let mut command = site.serve_command(flags);
    command.env("OTEL_METRICS_EXPORTER", "none").envs(variables.iter().copied());
    Node::attach(site.spawn(command)?).await
}

fn traceparent(trace: u32, parent: &str) -> String {
    format!("00-{trace:032x}-{parent}-01")
}

fn traced(id: &str, trace: u32) -> Message {
    Message::event(id).with_header("traceparent", &traceparent(trace, SENDER))
}

/// Waits until a trace is this tree below its sender, and nothing else. Returns its spans in the
/// order of the lines.
async fn expect_tree(collector: &Collector, trace: u32, tree: &[&str]) -> Result<Vec<Span>> {
    eventually("a whole trace", async || {
        let mut spans = collector.spans();
        spans.retain(|span| span.trace_id == format!("{trace:032x}"));
        spans.sort_by_key(|it| {
            (
                it.name.clone(),
                it.attribute("switchyard.leg").map(str::len),
                it.attribute("switchyard.attempt").map(str::to_owned),
            )
        });
        let mut found = Vec::new();
        descend(&spans, SENDER, 0, &mut found);
        let (lines, connected): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        ensure_eq!(lines, tree);
        ensure_eq!(connected.len(), spans.len(), "spans that descend from the sender");
        Ok(connected)
    })
    .await
}

fn descend(spans: &[Span], parent: &str, depth: usize, found: &mut Vec<(String, Span)>) {
    for span in spans.iter().filter(|span| span.parent == parent) {
        let name = if span.name.starts_with("send ") { "send" } else { &span.name };
        let error = span.error.as_ref().map(|_| " failed").unwrap_or_default();
        found.push((format!("{}{name}{error}", "  ".repeat(depth)), span.clone()));
        descend(spans, &span.id, depth + 1, found);
    }
}

async fn one_trace_follows_an_event_from_process_to_process(site: &Installation) -> Result<()> {
    let (collector, kcat) = (Collector::start()?, Kcat::new(site)?);
    let start = async |roles| {
        let variables = [(ENDPOINT, &*collector.url), (DELAY, "50"), ("OTEL_SERVICE_NAME", roles)];
        start(site, &["--roles", roles], &variables).await
    };
    let front = start("controller,ingress").await?;
    let _back = start("dispatcher").await?;
    let within = |namespace| Context::new(front.target().clone(), namespace);
    tokio::try_join!(
        through_a_retry_and_a_reply(within("shop"), &collector),
        into_a_batch(within("batch"), &collector),
        to_the_dead_letters(within("dead"), &collector),
        from_a_topic_to_a_topic(within("topics"), &collector, &kcat),
    )?;
    Ok(())
}

async fn through_a_retry_and_a_reply(cx: Context, collector: &Collector) -> Result<()> {
    let orders = Subscriber::start(|got| match got.attempt {
        1 => Reply::status(503),
        _ => Reply::new(200, Message::event("invoice").with("type", "invoiced")),
    })?;
    let invoices = Subscriber::accepting()?;
    let trigger = cx.trigger("orders", &format!("{}hook?token=secret", orders.url));
    let retry = json!({ "retry": 1, "backoffDelay": "PT0.01S" });
    let inlet = cx.open_with(&trigger.filter(json!({ "type": "ordered" })).delivery(retry)).await?;
    cx.ready(&cx.trigger("invoices", &invoices.url).filter(json!({ "type": "invoiced" }))).await?;
    let order = traced("order", 1).with("type", "ordered").with("traceparent", "its own");
    inlet.send(order.with_header("tracestate", "a=1").with_header("baggage", "b=2")).await?;

    let tree = [
        "POST /shop/default",
        "  broker:default.shop",
        "    trigger:orders.shop failed",
        "      send failed",
        "    trigger:orders.shop",
        "      broker:default.shop",
        "        trigger:invoices.shop",
        "          send",
        "      send",
    ];
    let spans = expect_tree(collector, 1, &tree).await?;
    ensure_eq!(spans[1].resource["service.name"], "controller,ingress");
    ensure_eq!(spans[2].resource["service.name"], "dispatcher");
    ensure_eq!(spans[3].name, format!("send {}", orders.url));
    ensure_eq!(spans[3].attribute("url.full"), Some(orders.url.as_str()), "without the path");
    for (line, key, value) in [
        (0, "http.response.status_code", "202"),
        (1, "messaging.message.id", "order"),
        (3, "http.response.status_code", "503"),
        (4, "switchyard.attempt", "2"),
        (4, "switchyard.outcome", "replied"),
        (5, "cloudevents.type", "invoiced"),
    ] {
        ensure_eq!(spans[line].attribute(key), Some(value), "{key} of {}", tree[line]);
    }
    let requests = [orders.requests(), invoices.requests()].concat();
    ensure_eq!(requests.len(), 3);
    for (request, line) in requests.iter().zip([3, 8, 7]) {
        ensure_eq!(request.header("traceparent"), Some(&*traceparent(1, &spans[line].id)));
        ensure_eq!(
            [request.header("tracestate"), request.header("baggage")],
            [Some("a=1"), Some("b=2")]
        );
    }
    ensure_eq!(requests[0].attribute("traceparent"), Some("its own"));

    let nowhere = Inlet::new(format!("{}/shop/made-up", inlet.origin()));
    nowhere.post(traced("lost", 2)).await?.expect_status(404)?;
    expect_tree(collector, 2, &["POST failed"]).await.map(drop)
}

async fn into_a_batch(cx: Context, collector: &Collector) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("pairs", &subscriber.url).option("batch-size", "2");
    let inlet = cx.open_with(&trigger.option("batch-wait", "PT1H")).await?;
    inlet.send(traced("first", 3).with("partitionkey", "k")).await?;
    inlet.send(traced("second", 4).with("partitionkey", "k")).await?;
    let tree =
        ["POST /batch/default", "  broker:default.batch", "    trigger:pairs.batch", "      send"];
    let first = expect_tree(collector, 3, &tree).await?;
    let second = expect_tree(collector, 4, &tree[..3]).await?;
    ensure_eq!(second[2].links, [first[2].id.clone()]);
    Ok(())
}

async fn to_the_dead_letters(cx: Context, collector: &Collector) -> Result<()> {
    let refusing = Subscriber::answering(&[400])?;
    let delivery = json!({ "retry": 0, "deadLetterSink": { "uri": refusing.url } });
    cx.route_with(&refusing.url, delivery).await?.send(traced("bad", 5)).await?;
    let (attempt, request) = ("    trigger:main.dead failed", "      send failed");
    let stored = "    trigger:main.dead";
    let tree =
        ["POST /dead/default", "  broker:default.dead", attempt, request, attempt, request, stored];
    let spans = expect_tree(collector, 5, &tree).await?;
    let legs = Vec::from_iter(spans.iter().filter_map(|span| span.attribute("switchyard.leg")));
    ensure_eq!(legs, ["subscriber", "dead_letter_sink", "dead_letter_store"]);
    Ok(())
}

async fn from_a_topic_to_a_topic(
    cx: Context,
    collector: &Collector,
    kcat: &Kcat<'_>,
) -> Result<()> {
    let (input, output) = tokio::try_join!(kcat.create("in", 1), kcat.create("out", 1))?;
    let servers = json!([kcat.kafka.bootstrap]);
    let sink = cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", "out");
    let sink = sink.spec("bootstrapServers", servers.clone()).spec("topic", json!(output));
    cx.ready(&sink).await?;
    cx.open_with(&cx.trigger("out", "").spec("subscriber", json!({ "ref": sink.reference() })))
        .await?;
    let header = format!("-Htraceparent={}", traceparent(6, SENDER));
    kcat.produce(&input, &[&header], &["record"]).await?;
    let source = (cx.object("sources.knative.dev/v1", "KafkaSource", "in"))
        .spec("bootstrapServers", servers)
        .spec("topics", json!([input]))
        .spec("consumerGroup", json!(input))
        .spec("initialOffset", json!("earliest"))
        .spec("sink", json!({ "ref": cx.broker().reference() }));
    cx.ready(&source).await?;

    let received = format!("receive {input}");
    let tree = [
        &*received,
        "  broker:default.topics",
        "    trigger:out.topics",
        "      kafkasink:out.topics",
    ];
    let spans = expect_tree(collector, 6, &tree).await?;
    let records = kcat.wait_records(&output, 1).await?;
    ensure_eq!(records[0].header("traceparent"), Some(&*traceparent(6, &spans[3].id)));
    Ok(())
}

async fn sampled_traces_are_flushed_over_https_at_shutdown(site: &Installation) -> Result<()> {
    let authority = Authority::generate()?;
    site.write("ca.pem", &authority.pem())?;
    let collector = Collector::secure(&authority)?;
    let variables = [
        (ENDPOINT, &*collector.url),
        (DELAY, "3600000"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20key"),
        ("OTEL_RESOURCE_ATTRIBUTES", "region=north"),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.5"),
    ];
    let node = start(site, &[], &variables).await?;
    let ((inlet, subscriber), mut ids) = (node.context.pipe().await?, numbered("e", 40));
    inlet.send_ids(&ids).await?;
    let declined = format!("00-{:032x}-{SENDER}-00", 1);
    inlet.send(Message::event("declined").with_header("traceparent", &declined)).await?;
    inlet.send(Message::event("garbled").with_header("traceparent", "00-garbled")).await?;
    ids.extend(["declined".into(), "garbled".into()]);
    subscriber.expect_exactly(&ids).await?;
    ensure_eq!(subscriber.wait_for("declined").await?.header("traceparent"), Some(&*declined));
    node.terminate().await?;

    // A trace is whole or absent, and its subscriber is told which.
    let (spans, mut sampled) = (collector.spans(), 0);
    for request in subscriber.requests() {
        let header = request.header("traceparent").context("no traceparent")?;
        let recorded = spans.iter().filter(|span| header.contains(&span.trace_id)).count();
        ensure_eq!((header.len(), recorded), (55, if header.ends_with("-01") { 4 } else { 0 }));
        sampled += recorded / 4;
    }
    ensure!((1..ids.len() - 1).contains(&sampled), "{sampled} traces were sampled");
    ensure_eq!(spans[0].resource["region"], "north");
    ensure_eq!(collector.exports("/v1/traces")[0].header("authorization"), Some("Bearer key"));
    Ok(())
}

async fn a_collector_that_hangs_holds_up_no_event(site: &Installation) -> Result<()> {
    let collector = Subscriber::start(|got| match got.attempt {
        1 => Reply::status(503),
        _ => Reply::hang(),
    })?;
    let variables = [
        (ENDPOINT, &*collector.url),
        (DELAY, "50"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
    ];
    let node = start(site, &[], &variables).await?;
    let (cx, ids) = (&node.context, numbered("e", 50));
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send_ids(&ids).await?;
    subscriber.expect_exactly(&ids).await?;
    let tries = collector.wait_count(2).await?;
    ensure_eq!(tries[0].body, tries[1].body, "the export that was tried again");

    collector.release();
    let metrics = eventually("every span to be counted", async || {
        let metrics = node.target().metrics().await?;
        ensure_eq!(metrics.sum(SPANS, &[]), 4 * ids.len() as u64);
        Ok(metrics)
    })
    .await?;
    ensure!(metrics.sum(SPANS, &[("outcome", "dropped")]) > 0, "the queue had no limit");
    ensure_eq!(metrics.sum(SPANS, &[("outcome", "failed")]), 0);
    Ok(())
}
