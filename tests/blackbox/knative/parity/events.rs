//! Events that the specification forbids and Knative's SDKs take.

use anyhow::Result;
use http::HeaderValue;
use serde_json::json;
use switchyard_conformance::{Message, Reply, Subscriber, ensure_eq};
use switchyard_testkit::process::{Installation, Kcat};

scenarios!(both: what_an_sdk_takes_is_accepted_in_posts_and_replies);
scenarios!(kafka: what_an_sdk_takes_is_read_from_topics);

/// The id of an event, and the one header that is odd about it.
const ODD: [(&str, &str, &[u8]); 7] = [
    ("empty", "ce-subject", b""),
    ("fragment", "ce-dataschema", b"#"),
    ("relative", "ce-dataschema", b"/a.json"),
    ("word", "content-type", b"json"),
    ("spaced", "ce-source", b"my shop"),
    ("latin1", "ce-subject", b"Zo\xeb"),
    ("minutes", "ce-time", b"2030-01-31T08:00+01:00"),
];

fn odd(id: &str, header: &'static str, value: &[u8]) -> Message {
    let mut event = Message::event(id);
    event.headers.insert(header, HeaderValue::from_bytes(value).expect("a legal header"));
    event
}

async fn expect_kept(
    subscriber: &Subscriber,
    prefix: &str,
    odd: &[(&str, &str, &[u8])],
) -> Result<()> {
    for &(id, header, value) in odd {
        let request = subscriber.wait_for(&format!("{prefix}{id}")).await?;
        ensure_eq!(request.headers.get(header).map(HeaderValue::as_bytes), Some(value), "{id}");
    }
    Ok(())
}

async fn what_an_sdk_takes_is_accepted_in_posts_and_replies(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (cx, named) = (&node.context, Subscriber::accepting()?);
    let replier = Subscriber::start(|request| match ODD.iter().find(|it| it.0 == request.id) {
        Some((id, header, value)) => Reply::new(200, odd(&format!("re-{id}"), header, value)),
        None => Reply::accept(),
    })?;
    let inlet = cx.route(&replier).await?;
    cx.ready(&cx.trigger("named", &named.url).filter(json!({"subject": "Zoë"}))).await?;

    inlet.send_all(ODD.map(|(id, header, value)| odd(id, header, value))).await?;
    inlet.send(Message::event("typed").with("datacontenttype", "application/json")).await?;
    expect_kept(&replier, "", &ODD).await?;
    expect_kept(&replier, "re-", &ODD).await?;
    ensure_eq!(replier.wait_for("typed").await?.header("content-type"), Some("application/json"));
    named.expect_exactly(&["latin1", "re-latin1"]).await?;
    replier.expect_no_repeats(|_| false)?;

    for (name, value) in [("id", ""), ("specversion", "2.0"), ("time", "2030-01-31 08:00")] {
        inlet.post(Message::event("bad").with(name, value)).await?.expect_refusal(400, name)?;
    }
    Ok(())
}

async fn what_an_sdk_takes_is_read_from_topics(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let (cx, of_broker, of_source) =
        (&node.context, Subscriber::accepting()?, Subscriber::accepting()?);
    let topics = [kcat.create("broker", 1).await?, kcat.create("source", 1).await?];
    cx.ready(&cx.broker().annotate("kafka.eventing.knative.dev/external.topic", &topics[0]))
        .await?;
    cx.ready(&cx.trigger("main", &of_broker.url)).await?;
    let destination = json!({"uri": of_source.url});
    cx.ready(&crate::topics::source(cx, &kcat, "in", &topics[1], destination)).await?;

    let required = |id: &str| {
        [("specversion", "1.0"), ("id", id), ("source", "/shop"), ("type", "order")]
            .map(|(name, value)| format!("-Hce_{name}={value}"))
            .to_vec()
    };
    let mut records = vec![[required("stale"), required("twice")].concat()];
    for (id, header, value) in &ODD[..5] {
        let mut headers = required(id);
        let name = header.replace("ce-", "ce_");
        headers.retain(|it| !it.starts_with(&format!("-H{name}=")));
        headers.push(format!("-H{name}={}", str::from_utf8(value)?));
        records.push(headers);
    }
    for (topic, subscriber) in topics.iter().zip([of_broker, of_source]) {
        for headers in &records {
            kcat.produce(topic, &Vec::from_iter(headers.iter().map(String::as_str)), &["1"])
                .await?;
        }
        ensure_eq!(subscriber.wait_for("twice").await?.attribute("type"), Some("order"));
        expect_kept(&subscriber, "", &ODD[..5]).await?;
    }
    Ok(())
}
