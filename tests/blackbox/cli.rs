//! The commands around `serve`, as a user types them.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::process::{Installation, Node, Output};
use switchyard_conformance::{ClosedPort, Message, Subscriber, ensure_eq};

use crate::manifests::{BROKER, trigger};

scenarios!(embedded:
    apply_get_describe_and_delete_manage_resources,
    validate_names_file_line_and_field,
    send_posts_an_event_and_reports_refusals,
    listen_prints_what_is_delivered,
    demo_shows_its_tour_outside_the_checkout,
    bench_accounts_for_every_event,
);

/// Runs a client command, given as space-separated words, against a node.
pub(crate) async fn client(site: &Installation, node: &Node, words: &str) -> Result<Output> {
    site.run(&words.split(' ').chain(["--server", &node.target().url]).collect::<Vec<_>>()).await
}

pub(crate) fn expect_parts(text: &str, parts: &[&str]) -> Result<()> {
    for part in parts {
        ensure!(text.contains(part), "no {part:?} in:\n{text}");
    }
    Ok(())
}

async fn apply_get_describe_and_delete_manage_resources(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(&[]).await?, Subscriber::accepting()?);
    let run = async |words| client(site, &node, words).await;
    let write = |retry| {
        site.write("app.yaml", &format!("{}---\n{BROKER}", trigger("main", &subscriber, retry)))
    };
    let main = node.context.trigger("main", "");

    for (retry, result) in [(1, "created"), (1, "unchanged"), (2, "configured")] {
        write(retry)?;
        expect_parts(&run("apply -f app.yaml").await?.expect_success()?, &["main", result])?;
        node.target().wait_ready(&main).await?;
    }
    write(-1)?;
    run("apply -f app.yaml").await?.expect_failure(&["app.yaml:11", "spec.delivery.retry"])?;
    node.context.expect_only(&node.inlet()?, &subscriber, &[]).await?;

    let brokers = run("get brokers -n test").await?.expect_success()?;
    expect_parts(&brokers, &["default", &node.inlet()?.url, "True"])?;
    let json = run("get trigger test/main -o json").await?.expect_success()?;
    ensure_eq!(serde_json::from_str::<Value>(&json)?["spec"]["delivery"]["retry"], 2);
    let description = run("describe trigger test/main").await?.expect_success()?;
    expect_parts(&description, &["SubscriberResolved", &subscriber.url])?;

    run("delete trigger test/main").await?.expect_success()?;
    run("get trigger test/main").await?.expect_failure(&["main"])?;
    site.write("broker.yaml", BROKER)?;
    run("delete -f broker.yaml").await?.expect_success()?;
    node.target().wait_gone(&node.context.broker()).await?;

    let nobody = ClosedPort::reserve()?;
    let output = site.run(&["get", "brokers", "--server", &nobody.url]).await?;
    output.expect_failure(&[nobody.url.trim_end_matches('/')])
}

async fn validate_names_file_line_and_field(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let valid = trigger("main", &subscriber, 1);
    let validate = async |content: &str| {
        site.write("app.yaml", content)?;
        site.run(&["validate", "-f", "app.yaml"]).await
    };
    validate(&valid).await?.expect_success()?;
    let misspelt = valid.replace("retry:", "retries:");
    validate(&misspelt).await?.expect_failure(&["app.yaml:11", "spec.delivery.retries"])?;
    let second_document = format!("{BROKER}---\n{}", trigger("main", &subscriber, -1));
    validate(&second_document).await?.expect_failure(&["app.yaml:17", "spec.delivery.retry"])?;
    validate("kind: Broker\nmetadata: {name: [\n").await?.expect_failure(&["app.yaml:"])?;
    site.run(&["validate", "-f", "absent.yaml"]).await?.expect_failure(&["absent.yaml"])?;

    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/config/examples");
    site.run(&["validate", "-f", examples]).await?.expect_success().map(drop)
}

async fn send_posts_an_event_and_reports_refusals(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (_, subscriber) = node.context.pipe().await?;
    let words = r#"send test/default --id a --type order --source /shop --data {"n":1}"#;
    client(site, &node, words).await?.expect_success()?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!((got.attribute("type"), got.attribute("source")), (Some("order"), Some("/shop")));
    ensure_eq!(got.json(), json!({ "n": 1 }));
    client(site, &node, "send test/absent --type order").await?.expect_failure(&["absent"])
}

async fn listen_prints_what_is_delivered(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let mut listen =
        site.spawn(site.command(&["listen", "--addr", "127.0.0.1:0", "-o", "json"]))?;
    let url = listen.wait_line("listening on ").await?;
    let inlet = node.context.open_with(&node.context.trigger("main", &url)).await?;
    inlet.send(Message::event("heard")).await?;
    listen.wait_line("heard").await?;
    let printed: Value = serde_json::from_str(&listen.stdout())?;
    ensure_eq!(printed["data"], json!({ "id": "heard" }));
    node.context.wait_counter("switchyard_deliveries_total", &[("outcome", "delivered")], 1).await
}

async fn demo_shows_its_tour_outside_the_checkout(site: &Installation) -> Result<()> {
    let args = ["demo", "--ingress-addr", "127.0.0.1:0", "--admin-addr", "127.0.0.1:0"];
    let mut demo = site.spawn(site.command(&args))?;
    let curl = demo.wait_line("curl ").await?;
    let tour = demo.stdout().to_lowercase();
    expect_parts(&tour, &["filtered", "replied", "retried", "dead-lettered"])?;

    let url = curl.split(' ').find(|word| word.starts_with("http://")).unwrap_or_default();
    let event = Message::event("from-the-user").with("type", "order.created");
    switchyard_conformance::Inlet::new(url).send(event).await?;
    demo.wait_line("from-the-user").await?;
    demo.terminate().await?.expect_success().map(drop)
}

async fn bench_accounts_for_every_event(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let words = "bench --triggers 3 --connections 2 --window 8 --duration 4s --warm-up 0s -o json";
    let report: Value = serde_json::from_str(&client(site, &node, words).await?.expect_success()?)?;
    ensure!(report["accepted"].as_u64() > Some(0), "{report}");
    ensure_eq!(report["delivered"], report["accepted"]);
    ensure_eq!(report["lost"], 0);
    ensure!(report["readySeconds"].as_f64() > Some(0.0), "{report}");
    ensure!(report["deliveryMillis"]["p99"].as_f64() > Some(0.0), "{report}");
    Ok(())
}
