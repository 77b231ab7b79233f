//! Seeing where events went: `tail`, `explain --id`, and the data behind the console.

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, Message, Reply, Resource, Response, Subscriber, ensure_eq, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Node};

use crate::support::commands::{client, expect_parts};
use crate::support::scenario::full_size;

scenarios!(both: any_node_tells_where_an_event_went);
scenarios!(embedded: a_caller_sees_only_its_namespaces, a_tail_accounts_for_every_record);

const API: &str = "/apis/switchyard.dev/v1";
const BROKER: &str = "namespaces/test/brokers/default";

async fn call(node: &Node, token: &str, path: &str, body: Option<Value>) -> Result<Response> {
    let mut message = Message::default().with_header("authorization", &format!("Bearer {token}"));
    if let Some(body) = &body {
        message = message.with_body("application/json", body.to_string());
    }
    let method = if body.is_some() { Method::POST } else { Method::GET };
    Client::http1().request(method, &format!("{}{API}/{path}", node.target().url), message).await
}

async fn get(node: &Node, path: &str) -> Result<Value> {
    Ok(call(node, "unchecked", path, None).await?.expect_status(200)?.json())
}

fn column(items: &Value, pointer: &str) -> Value {
    items.as_array().into_iter().flatten().filter_map(|it| it.pointer(pointer).cloned()).collect()
}

async fn any_node_tells_where_an_event_went(site: &Installation) -> Result<()> {
    let (fine, broken) = (Subscriber::accepting()?, Subscriber::start(|_| Reply::status(503))?);
    let worker = site.start(&[]).await?;
    let onlooker = match site.kafka() {
        Some(_) => Some(site.start(&["--roles", "ingress"]).await?),
        None => None,
    };
    let (node, context) = (onlooker.as_ref().unwrap_or(&worker), &worker.context);
    let inlet = context.open(&context.broker()).await?;
    for trigger in [
        context.trigger("fine", &fine.url),
        context.trigger("other", &fine.url).filter(json!({"type": "other"})),
        context.trigger("held", &fine.url).option("paused", "true"),
        context.trigger("dead", &broken.url).delivery(json!({"retry": 0})),
        context.trigger("again", &broken.url).delivery(json!({"retry": 3, "backoffDelay": "PT1H"})),
    ] {
        context.ready(&trigger).await?;
    }
    let url = &node.target().url;
    let tail = ["tail", "test/default", "--filter", "id <> 'b'", "--count", "2", "--server", url];
    let mut tail = site.spawn(site.command(&tail))?;
    tail.wait_line("tailing").await?;
    for id in ["a", "b", "c"] {
        inlet.send(Message::event(id).with_body("text/plain", "\u{1b}[2J")).await?;
    }
    let shown = tail.finish().await?.expect_success()?;
    expect_parts(&shown, &["(id a)", "(id c)", r"\u{1b}[2J"])?;
    context.ready(&context.trigger("later", &fine.url)).await?;

    follows_an_event(site, node).await?;
    ranks_triggers(node).await?;
    tries_filters(site, node).await?;

    client(site, &worker, "dead-letters redrive test/dead --id a").await?.expect_success()?;
    eventually("the redrive to show beside the original", async || {
        let text = client(site, node, "explain test/default --id a").await?.expect_success()?;
        expect_parts(&text, &["(id a), stored", "(id a), redriven", "in the dead-letter store"])
    })
    .await?;
    client(site, &worker, "dead-letters purge test/dead --yes").await?.expect_success()?;
    client(site, &worker, "skip test/held --yes").await?.expect_success()?;
    eventually("the purge and the skip to show", async || {
        let text = client(site, node, "explain test/default --id b").await?.expect_success()?;
        expect_parts(&text, &["redriven or purged since", "Skipped"])
    })
    .await?;

    eventually("rates", async || {
        inlet.send(Message::event("more")).await?;
        let totals = get(node, "overview").await?["totals"].take();
        let rates = ["acceptedPerSecond", "deliveredPerSecond", "failedPerSecond"];
        ensure!(rates.iter().all(|rate| totals[rate].as_f64() > Some(0.0)), "{totals}");
        Ok(())
    })
    .await
}

async fn follows_an_event(site: &Installation, node: &Node) -> Result<()> {
    let items = eventually("the event to come to rest", async || {
        let printed = client(site, node, "explain test/default --id b --since 1h -o json").await?;
        let mut answer: Value = serde_json::from_str(&printed.expect_success()?)?;
        let items = answer["events"][0]["items"].take();
        let stages = ["DeadLettered", "Retrying", "Waiting", "Delivered", "NotMatched", "Unknown"];
        ensure_eq!(column(&items, "/standing"), json!(stages));
        Ok(items)
    })
    .await?;
    let triggers = ["dead", "again", "held", "fine", "other", "later"];
    ensure_eq!(column(&items, "/trigger"), json!(triggers));
    ensure_eq!(column(&items, "/attempts"), json!([1, 1]));
    ensure_eq!(items[0]["detail"], "in the dead-letter store");
    expect_parts(&items[1].to_string(), &["503", "nextAttemptTime"])?;
    for (words, cause) in [
        ("--id absent", "searched 3 of 3 records"),
        ("--id b --source /elsewhere", "found no event"),
        ("--id b --until 1h", "searched 0 of 0 records"),
        ("--id b --since soon", "soon"),
    ] {
        let words = format!("explain test/default {words}");
        client(site, node, &words).await?.expect_failure(&[cause])?;
    }
    Ok(())
}

async fn ranks_triggers(node: &Node) -> Result<()> {
    let overview = eventually("the counts", async || {
        let overview = get(node, "overview").await?;
        let totals = &overview["totals"];
        ensure!(totals["deadLetters"] == 3 && totals["backlog"] == 6, "{totals}");
        Ok(overview)
    })
    .await?;
    let names = ["again", "dead", "held", "fine", "later", "other"];
    ensure_eq!(column(&overview["triggers"]["items"], "/name"), json!(names));
    ensure_eq!(column(&overview["brokers"]["items"], "/troubled"), json!([3]));
    for (query, total, names) in [
        ("q=PAUSED+test/", 1, json!(["held"])),
        ("troubled=true&offset=2&limit=1&brokerLimit=0", 3, json!(["held"])),
        ("broker=test/absent", 0, json!([])),
    ] {
        let page = get(node, &format!("overview?{query}")).await?;
        ensure_eq!(page["triggers"]["total"], total, "{query}");
        ensure_eq!(column(&page["triggers"]["items"], "/name"), names, "{query}");
        ensure_eq!(page["brokers"]["items"][0].is_object(), total > 0, "{query}");
    }
    let details = get(node, "namespaces/test/triggers/again/details").await?;
    ensure!(details["backlog"] == 3 && details["delivery"]["retries"] == 3, "{details}");
    expect_parts(&details["lastErrors"].to_string(), &["503"])
}

async fn tries_filters(site: &Installation, node: &Node) -> Result<()> {
    let path = format!("{BROKER}/filtertrials");
    let trial = async |body| call(node, "unchecked", &path, Some(body)).await;
    let tried = trial(json!({"filters": "- exact: {id: c}", "maxData": 1})).await?.json();
    ensure!(tried["examined"] == 3 && tried["matched"] == 1, "{tried}");
    ensure_eq!(column(&tried["items"], "/dataOmitted"), json!([4, 4, 4]));
    expect_parts(&tried.to_string(), &["filters[0].exact.id: wants"])?;
    trial(json!({"filters": [{"cesql": "id ="}]}))
        .await?
        .expect_refusal(400, "filters[0].cesql")?;
    trial(json!({"filters": {"exactly": {}}})).await?.expect_refusal(400, "exactly")?;
    trial(json!({"limit": 501})).await?.expect_refusal(400, "500 at most")?;

    let words = r#"tail test/default --last 5 --count 1 --filter {"exact":{"id":"b"}} -o json"#;
    let line = client(site, node, words).await?.expect_success()?;
    ensure_eq!(serde_json::from_str::<Value>(&line)?["id"], "b");
    client(site, node, "tail test/default --filter (").await?.expect_failure(&["cesql"])?;
    client(site, node, "tail test/absent").await?.expect_failure(&["no Broker test/absent"])
}

async fn a_caller_sees_only_its_namespaces(site: &Installation) -> Result<()> {
    const SHOP: &str = "token-of-the-shop-team";
    site.write("tokens", &format!("{SHOP},shop-team,1,\"switchyard:read:shop\"\n"))?;
    let subscriber = Subscriber::accepting()?;
    let objects = [
        Resource::broker("shop", "orders"),
        Resource::broker("bank", "orders"),
        Resource::trigger("shop", "ours", "orders", &subscriber.url),
        Resource::trigger("bank", "theirs", "orders", &subscriber.url),
    ];
    site.write("app.yaml", &objects.map(|it| it.0.to_string()).join("\n---\n"))?;
    let flags = ["-f", "app.yaml", "--token-file", "tokens", "--admin-authentication"];
    let node = site.start(&flags).await?;
    let overview = call(&node, SHOP, "overview", None).await?.expect_status(200)?;
    ensure_eq!(column(&overview.json()["triggers"]["items"], "/name"), json!(["ours"]));
    ensure!(!overview.text().contains("bank"), "{}", overview.text());
    ensure_eq!(overview.json()["totals"]["brokers"], 1);
    for (path, body, status) in [
        ("shop/triggers/ours/details", None, 200),
        ("shop/triggers/absent/details", None, 404),
        ("shop/brokers/orders/explain?id=a", None, 200),
        ("shop/brokers/orders/explain", None, 400),
        ("shop/brokers/orders/tail?last=501", None, 400),
        ("bank/triggers/theirs/details", None, 403),
        ("bank/brokers/orders/tail", None, 403),
        ("bank/brokers/absent/tail", None, 403),
        ("bank/brokers/orders/explain?id=a", None, 403),
        ("bank/brokers/orders/filtertrials", Some(json!({})), 403),
    ] {
        let answer = call(&node, SHOP, &format!("namespaces/{path}"), body).await?;
        ensure_eq!(answer.status, status, "{path}: {}", answer.text());
    }
    Ok(())
}

/// At full size the reader stops for longer than the server waits, with more sent than sockets hold.
async fn a_tail_accounts_for_every_record(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (inlet, subscriber) = node.context.pipe().await?;
    let address = node.target().url.trim_start_matches("http://");
    let socket = TokioIo::new(tokio::net::TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let request = http::Request::get(format!("{API}/{BROKER}/tail")).header("host", address);
    let request = request.body(Empty::<bytes::Bytes>::new())?;
    let mut body = sender.send_request(request).await?.into_body();

    let ids = numbered("e", if full_size() { 1000 } else { 50 });
    let large = |id: &String| Message::event(id).with_body("text/plain", "x".repeat(50_000));
    inlet.send_all(ids.iter().map(large)).await?;
    subscriber.wait_ids(&ids).await?;
    if full_size() {
        tokio::time::sleep(std::time::Duration::from_secs(8)).await;
    }
    let (mut text, mut shown, mut missed) = (String::new(), 0, 0);
    while shown + missed < ids.len() as u64 {
        let frame = tokio::time::timeout(switchyard_conformance::patience(), body.frame()).await?;
        text += str::from_utf8(&frame.context("the tail ended")??.into_data().unwrap_or_default())?;
        while let Some(end) = text.find('\n') {
            let line: Value = serde_json::from_str(text.drain(..=end).as_str())?;
            shown += u64::from(line["kind"] == "event");
            missed += line["records"].as_u64().unwrap_or(0);
        }
    }
    ensure_eq!(shown + missed, ids.len() as u64);
    ensure!(missed > 0 || !full_size(), "a reader that stopped missed nothing");
    Ok(())
}
