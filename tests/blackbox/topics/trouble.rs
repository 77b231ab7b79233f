//! Sinks and sources that cannot use their cluster, and what goes when they are deleted.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    ClosedPort, Context, Resource, Subscriber, condition, ensure_eq, eventually,
};
use switchyard_testkit::process::{Installation, Kcat};
use switchyard_testkit::services::password;

use super::{all_ready, creating_sink, sink, source, to, trigger_to};

scenarios!(embedded: trouble_is_told_and_loses_nothing, a_sink_deletes_only_the_topic_it_made);
scenarios!(kafka: a_newcomer_takes_nothing_from_another_namespace);

const EXTERNAL_TOPIC: &str = "kafka.eventing.knative.dev/external.topic";
const WRONG_PASSWORD: &str = "not-the-password";

async fn trouble_is_told_and_loses_nothing(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let cx = || Context::fresh(node.target().clone());
    tokio::try_join!(
        with_wrong_credentials(cx(), &kcat),
        with_an_unreachable_cluster(cx(), &kcat),
        with_a_missing_topic(cx(), &kcat),
        with_too_many_connections(cx(), &kcat),
        with_settings_that_cannot_work(cx(), &kcat, &site.name),
    )?;
    for secret in [WRONG_PASSWORD, &password()?] {
        ensure_eq!(site.log_excerpt(secret), "");
    }
    node.terminate().await
}

/// Waits until a resource is not Ready for this reason, with `words` in the message.
async fn refused(cx: &Context, resource: &Resource, reason: &str, words: &str) -> Result<Value> {
    eventually(&format!("{} to tell of {reason}", resource.name()), async || {
        let object = cx.target.get(resource).await?;
        let ready = condition(&object, "Ready");
        let is_told = ready["message"].to_string().to_lowercase().contains(words);
        ensure!(ready["status"] == "False" && ready["reason"] == reason && is_told, "{ready}");
        Ok(object)
    })
    .await
}

fn login(cx: &Context, password: &str) -> Resource {
    let data = json!({ "protocol": "SASL_PLAINTEXT", "user": "alice", "password": password });
    cx.object("v1", "Secret", "login").field("stringData", data)
}

async fn with_wrong_credentials(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (topic, subscriber) = (kcat.create("guarded", 1).await?, Subscriber::accepting()?);
    let servers = json!([std::env::var("KAFKA_BOOTSTRAP_SASL")?]);
    let writer = sink(&cx, kcat, "guarded")
        .spec("bootstrapServers", servers.clone())
        .spec("auth", json!({ "secret": { "ref": { "name": "login" } } }));
    let value = |key: &str| json!({ "secretKeyRef": { "name": "login", "key": key } });
    let sasl = json!({ "enable": true, "user": value("user"), "password": value("password") });
    let reader = source(&cx, kcat, "guarded", &topic, json!({ "uri": subscriber.url }))
        .spec("bootstrapServers", servers)
        .spec("net", json!({ "sasl": sasl }));
    // With no retries, any attempt that failed would make a dead letter.
    let trigger = trigger_to(&cx, &writer).delivery(json!({ "retry": 0 }));
    let inlet = cx.open(&cx.broker()).await?;
    for resource in [&writer, &reader] {
        cx.apply(resource).await?;
        refused(&cx, resource, "SecretNotFound", "login").await?;
    }
    cx.apply(&trigger).await?;

    let ids = ["before-it-ever-worked", "after-a-bad-rotation"].map(String::from);
    for sent in 1..=ids.len() {
        cx.apply(&login(&cx, WRONG_PASSWORD)).await?;
        for resource in [&writer, &reader] {
            let object = refused(&cx, resource, "KafkaUnavailable", "authentication").await?;
            ensure!(!object.to_string().contains(WRONG_PASSWORD), "{object}");
        }
        refused(&cx, &trigger, "KafkaSinkNotReady", "guarded").await?;
        inlet.send_ids(&ids[sent - 1..sent]).await?;
        cx.apply(&login(&cx, &password()?)).await?;
        subscriber.wait_ids(&ids[..sent]).await?;
        cx.target.wait_ready(&trigger).await?;
    }
    Ok(())
}

async fn with_an_unreachable_cluster(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let closed = ClosedPort::reserve()?;
    let nowhere = json!([closed.url.trim_start_matches("http://").trim_end_matches('/')]);
    let (well, cut_off) = (creating_sink(&cx, kcat, "well", 1), creating_sink(&cx, kcat, "cut", 1));
    let reader = source(&cx, kcat, "cut", &kcat.topic("well"), to(&cx.broker()));
    let inlet = cx.open(&cx.broker()).await?;
    for resource in [&cut_off, &reader] {
        cx.apply(&resource.clone().spec("bootstrapServers", nowhere.clone())).await?;
        refused(&cx, resource, "KafkaUnavailable", "refused").await?;
    }
    cx.unready(&trigger_to(&cx, &cut_off)).await?;
    all_ready(&cx, &[trigger_to(&cx, &well), well]).await?;
    inlet.send_ids(&["kept".into()]).await?;
    kcat.wait_records(&kcat.topic("well"), 1).await?;

    cx.ready(&cut_off).await?;
    ensure_eq!(kcat.wait_records(&kcat.topic("cut"), 1).await?[0].id(), "kept");
    Ok(())
}

async fn with_too_many_connections(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let ports = (0..33).map(|_| ClosedPort::reserve()).collect::<Result<Vec<_>, _>>()?;
    let sinks = Vec::from_iter(ports.iter().enumerate().map(|(index, port)| {
        let address = port.url.trim_start_matches("http://").trim_end_matches('/');
        sink(&cx, kcat, &format!("s{index:02}")).spec("bootstrapServers", json!([address]))
    }));
    for sink in &sinks {
        cx.apply(sink).await?;
    }
    refused(&cx, &sinks[32], "TooManyConnections", "32").await?;
    for sink in &sinks[..32] {
        cx.target.delete(sink).await?;
    }
    refused(&cx, &sinks[32], "KafkaUnavailable", "refused").await.map(drop)
}

/// The test cluster by a second address.
fn other_address(kcat: &Kcat) -> Value {
    let (host, port) = kcat.kafka.bootstrap.rsplit_once(':').unwrap_or_default();
    let host = if host == "localhost" { "127.0.0.1" } else { "localhost" };
    json!([format!("{host}:{port}")])
}

async fn a_newcomer_takes_nothing_from_another_namespace(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let [ours, theirs] = ["ours", "theirs"].map(|it| Context::new(node.target().clone(), it));
    let subscriber = Subscriber::accepting()?;
    let reader = |cx: &Context, name: &str, topic: &str| {
        source(cx, &kcat, name, topic, json!({ "uri": subscriber.url }))
            .spec("consumerGroup", json!(kcat.topic("group")))
    };
    let written = kcat.create("written", 1).await?;
    let (lost, read) = (kcat.topic("lost"), kcat.create("read", 1).await?);
    let (maker, writer) = (creating_sink(&ours, &kcat, "lost", 1), sink(&ours, &kcat, "written"));
    let first = reader(&ours, "first", &lost).spec("topics", json!([lost, read]));
    all_ready(&ours, &[maker.clone(), writer.clone()]).await?;
    ours.ready(&first).await?;

    let broker = |cx: &Context, name, topic| cx.named_broker(name).annotate(EXTERNAL_TOPIC, topic);
    let (on_written, on_read) = (broker(&theirs, "a", &written), broker(&theirs, "b", &read));
    let disguised =
        reader(&theirs, "disguised", &read).spec("bootstrapServers", other_address(&kcat));
    for (cx, newcomer, reason) in [
        (&theirs, &on_written, "TopicInUse"),
        (&theirs, &on_read, "TopicInUse"),
        (&theirs, &reader(&theirs, "stranger", &read), "GroupInUse"),
        (&theirs, &disguised, "GroupInUse"),
        (&ours, &reader(&ours, "twin", &read), "GroupInUse"),
    ] {
        cx.apply(newcomer).await?;
        refused(cx, newcomer, reason, "is used by").await?;
    }
    ours.target.delete(&writer).await?;
    theirs.target.wait_ready(&on_written).await?;
    ours.target.delete(&on_read).await?;

    // A missing topic does not hide that the namespace's own Broker has taken the next.
    ours.target.delete(&maker).await?;
    eventually("the first topic to go", async || {
        ensure!(!kcat.kafka.topics()?.contains_key(&lost), "it is still there");
        Ok(())
    })
    .await?;
    ours.ready(&broker(&ours, "own", &read)).await?;
    refused(&ours, &first, "TopicReserved", "broker's log").await?;
    node.terminate().await
}

async fn with_a_missing_topic(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (first, subscriber) = (kcat.create("first", 1).await?, Subscriber::accepting()?);
    let reader = source(&cx, kcat, "growing", &first, json!({ "uri": subscriber.url }))
        .spec("initialOffset", json!("latest"));
    let status = &cx.ready(&reader).await?["status"];
    ensure_eq!(status["sinkUri"], json!(subscriber.url));
    let name = format!("/apis/v1/namespaces/{}/kafkasources/growing#{first}", cx.namespace);
    ensure_eq!(status["ceAttributes"][0]["source"], json!(name));
    kcat.produce(&first, &[], &["running"]).await?;
    subscriber.wait_count(1).await?;

    let reader = reader.spec("topics", json!([first, kcat.topic("second")]));
    cx.apply(&reader).await?;
    refused(&cx, &reader, "TopicNotFound", "second").await?;
    kcat.produce(&first, &[], &["meanwhile"]).await?;
    let second = kcat.create("second", 1).await?;
    cx.target.wait_ready(&reader).await?;
    kcat.produce(&second, &[], &["once ready"]).await?;
    eventually("the records of both topics", async || {
        let mut bodies: Vec<_> = subscriber.requests().iter().map(|it| it.message.text()).collect();
        bodies.sort();
        bodies.dedup();
        ensure_eq!(bodies, ["meanwhile", "once ready", "running"]);
        Ok(())
    })
    .await
}

async fn with_settings_that_cannot_work(cx: Context, kcat: &Kcat<'_>, own: &str) -> Result<()> {
    let reader = |name, topic| source(&cx, kcat, name, topic, to(&cx.broker()));
    let group = json!(format!("{own}.dispatchers"));
    let template = format!("{own}.{{type}}");
    let replicated = creating_sink(&cx, kcat, "replicated", 1).spec("replicationFactor", json!(9));
    for (resource, reason, words) in [
        (reader("offsets", "__consumer_offsets"), "TopicReserved", "reserved"),
        (reader("group", "any").spec("consumerGroup", group), "GroupReserved", "reserved"),
        (sink(&cx, kcat, "aimed").option("topic-template", &template), "TopicReserved", "template"),
        (replicated, "KafkaRefused", "replication"),
    ] {
        cx.apply(&resource).await?;
        refused(&cx, &resource, reason, words).await?;
    }
    let malformed = reader("malformed", "any").option("extract", r#"{"pod": "data.("}"#);
    cx.target.try_create(&malformed).await?.expect_refusal(422, "extract")
}

async fn a_sink_deletes_only_the_topic_it_made(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let cx = &node.context;
    let names = ["found", "shared", "made", "templated"];
    let sinks = names.map(|name| creating_sink(cx, &kcat, name, 2));
    kcat.create("found", 1).await?;
    all_ready(cx, &sinks).await?;
    let sharer = sink(cx, &kcat, "sharer").spec("topic", json!(kcat.topic("shared")));
    cx.ready(&sharer.spec("bootstrapServers", other_address(&kcat))).await?;
    let router = sink(cx, &kcat, "router").spec("topic", json!(kcat.topic("found")));
    let router = router.spec("bootstrapServers", other_address(&kcat));
    cx.ready(&router.option("topic-template", &(kcat.topic("templ") + "{type}"))).await?;
    for (sink, owner) in [(&sinks[0], "external"), (&sinks[2], "kafkasink-controller")] {
        let annotations = &cx.target.get(sink).await?["status"]["annotations"];
        ensure_eq!(annotations["eventing.knative.dev/topic.owner"], owner);
    }
    node.kill().await?;

    let node = site.start(&[]).await?;
    for sink in [0, 1, 3, 2].map(|index| &sinks[index]) {
        node.target().delete(sink).await?;
    }
    let partitions = eventually("the sink's own topic to go", async || {
        let topics = kcat.kafka.topics()?;
        let partitions = names.map(|name| topics.get(&kcat.topic(name)).copied());
        ensure!(partitions[2].is_none(), "it is still there");
        Ok(partitions)
    });
    ensure_eq!(partitions.await?, [Some(1), Some(2), None, Some(2)]);

    // A namesake waits for the old topic to go, and has one of its own.
    node.context.ready(&sinks[2]).await?;
    node.target().delete(&sinks[2]).await?;
    node.context.ready(&sinks[2].clone().spec("numPartitions", json!(3))).await?;
    ensure_eq!(kcat.kafka.topics()?.get(&kcat.topic("made")), Some(&3));
    Ok(())
}
