//! Reaching a Broker: addresses, methods and protocols.

use anyhow::{Result, ensure};
use http::{Method, Version};

use crate::{Client, Context, Message, Subscriber, ensure_eq};

register! {
    Conventions: [
        acceptance_is_202_with_no_body,
        a_trailing_slash_and_a_query_are_ignored,
        probes_are_answered,
        trace_and_knative_headers_pass_through,
        arrival_time_is_set_by_the_broker,
        options_gives_webhook_consent,
    ],
    Extensions: [
        the_host_header_names_a_broker,
        http2_is_served_without_tls,
        brokers_with_similar_names_share_nothing,
        partition_and_offset_are_shown,
    ],
}

async fn options_gives_webhook_consent(cx: &Context) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    let request = Message::default().with_header("webhook-request-origin", "sender.example");
    let answer = Client::http1().request(Method::OPTIONS, &inlet.url, request).await?;
    let answer = answer.expect_status(200)?;
    ensure!(answer.header("allow").is_some_and(|allow| allow.contains("POST")), "{answer:?}");
    let origin = answer.header("webhook-allowed-origin");
    ensure!(matches!(origin, Some("*" | "sender.example")), "{answer:?}");
    ensure!(answer.header("webhook-allowed-rate").is_some(), "{answer:?}");
    Ok(())
}

async fn acceptance_is_202_with_no_body(cx: &Context) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    ensure!(inlet.url.ends_with(&format!("/{}/default", cx.namespace)), "at {}", inlet.url);
    ensure_eq!(inlet.post(Message::event("a")).await?.expect_status(202)?.text(), "");
    Ok(())
}

async fn a_trailing_slash_and_a_query_are_ignored(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for (id, suffix) in [("slash", "/"), ("query", "?a=b/c")] {
        let url = format!("{}{suffix}", inlet.url);
        Client::http1().post(&url, Message::event(id)).await?.expect_status(202)?;
    }
    subscriber.expect_exactly(&["slash", "query"]).await
}

async fn probes_are_answered(cx: &Context) -> Result<()> {
    let (inlet, client) = (cx.open(&cx.broker()).await?, Client::http1());
    for path in ["/healthz", "/readyz"] {
        client.get(&(inlet.origin() + path)).await?.expect_status(200)?;
    }
    let probe = Message::default()
        .with_header("k-network-probe", "probe")
        .with_header("k-network-hash", "abc123");
    let answer =
        client.request(Method::GET, &inlet.url, probe.clone()).await?.expect_status(200)?;
    ensure_eq!(answer.header("k-network-hash"), Some("abc123"));
    client
        .request(Method::GET, &format!("{}-absent", inlet.url), probe)
        .await?
        .expect_status(404)?;
    Ok(())
}

async fn trace_and_knative_headers_pass_through(cx: &Context) -> Result<()> {
    const TRACE_ID: &str = "0123456789abcdef0123456789abcdef";
    let passed = [
        ("tracestate", "vendor=1"),
        ("baggage", "tenant=a"),
        ("x-request-id", "request-1"),
        ("knative-custom", "kept"),
        ("x-b3-sampled", "1"),
    ];
    let dropped = [("cookie", "a=b"), ("authorization", "Basic YTpi"), ("x-private", "1")];
    let (inlet, subscriber) = cx.pipe().await?;
    let event = Message::event("a")
        .with("traceparent", "an attribute")
        .with_header("traceparent", &format!("00-{TRACE_ID}-0123456789abcdef-01"));
    inlet.send(passed.iter().chain(&dropped).fold(event, |e, (k, v)| e.with_header(k, v))).await?;

    let got = subscriber.wait_for("a").await?;
    ensure!(got.header("traceparent").is_some_and(|value| value.contains(TRACE_ID)), "{got:?}");
    ensure_eq!(got.attribute("traceparent"), Some("an attribute"));
    for (name, value) in passed {
        ensure_eq!(got.header(name), Some(value), "the header {name}");
    }
    for (name, _) in dropped {
        ensure_eq!(got.header(name), None, "the header {name}");
    }
    Ok(())
}

async fn arrival_time_is_set_by_the_broker(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let stale = "2001-01-01T00:00:00Z";
    inlet.send(Message::event("a").with("knativearrivaltime", stale)).await?;
    let got = subscriber.wait_for("a").await?;
    let arrival: jiff::Timestamp =
        got.attribute("knativearrivaltime").unwrap_or_default().parse()?;
    ensure!(arrival > stale.parse()?, "the sender's arrival time was kept");
    Ok(())
}

async fn the_host_header_names_a_broker(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let (client, root, namespace) = (Client::http1(), inlet.origin() + "/", &cx.namespace);
    for (id, host, status) in [
        ("plain", format!("default.{namespace}.example"), 202),
        ("service", format!("default-kn-broker.{namespace}.svc.cluster.local:80"), 202),
        ("unknown", format!("absent.{namespace}.example"), 404),
    ] {
        let event = Message::event(id).with_header("host", &host);
        client.post(&root, event).await?.expect_status(status)?;
    }
    let misleading = format!("absent.{namespace}.example");
    inlet.send(Message::event("path-first").with_header("host", &misleading)).await?;
    cx.expect_only(&inlet, &subscriber, &["plain", "service", "path-first"]).await
}

async fn http2_is_served_without_tls(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let answer = Client::http2().post(&inlet.url, Message::event("a")).await?.expect_status(202)?;
    ensure_eq!(answer.version, Version::HTTP_2);
    subscriber.expect_exactly(&["a"]).await
}

async fn brokers_with_similar_names_share_nothing(cx: &Context) -> Result<()> {
    // Joined with a dash, both namespace and name pairs would read the same.
    let neighbour = Context::new(cx.target.clone(), &format!("{}-a", cx.namespace));
    let result = async {
        let (theirs, their_subscriber) = neighbour.pipe().await?;
        let subscriber = Subscriber::accepting()?;
        let ours = cx.open(&cx.named_broker("a-default")).await?;
        cx.ready(&cx.trigger("main", &subscriber.url).spec("broker", "a-default".into())).await?;
        ours.send(Message::event("ours")).await?;
        theirs.send(Message::event("theirs")).await?;
        cx.expect_only(&ours, &subscriber, &["ours"]).await?;
        cx.expect_only(&theirs, &their_subscriber, &["theirs"]).await
    };
    result.await.and(neighbour.clean_up().await)
}

async fn partition_and_offset_are_shown(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let mut places = Vec::new();
    for id in ["first", "second"] {
        inlet.send(Message::event(id).with("knativekafkaoffset", "999")).await?;
        let got = subscriber.wait_for(id).await?;
        let number = |name| got.attribute(name).unwrap_or_default().parse::<u64>();
        places.push((number("knativekafkapartition")?, number("knativekafkaoffset")?));
    }
    ensure!(places[0].0 == places[1].0 && places[0].1 < places[1].1, "stored at {places:?}");
    Ok(())
}
