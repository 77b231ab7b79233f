//! `switchyard explain`, from manifests and against a server.

use std::fs::File;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Client, Message, Subscriber, ensure_eq, envelope};
use switchyard_testkit::process::Installation;

use crate::support::commands::{client, expect_parts};

scenarios!(both: explain_says_the_same_from_manifests_and_from_a_server);
scenarios!(embedded: explain_names_the_cause_of_bad_input);

const MANIFESTS: &str = "
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata: {name: default, namespace: test}
---
apiVersion: sources.knative.dev/v1
kind: ContainerSource
metadata: {name: tick, namespace: test}
status:
  conditions: [{type: Ready, status: 'True'}]
  ceAttributes: [{source: /tick}]
";

fn write_files(site: &Installation) -> Result<()> {
    let source =
        json!({"apiVersion": "sources.knative.dev/v1", "kind": "ContainerSource", "name": "tick"});
    let mut manifests = MANIFESTS.to_owned();
    for (name, service, annotation, value) in [
        ("ticks", "app", "selector", source.to_string()),
        ("held", "absent", "filters", json!([{"cel": "data.total > 10"}]).to_string()),
        ("americas", "app", "filters", json!([{}, {"exact": {"region": "us"}}]).to_string()),
        ("broken", "app", "filters", json!([{"cesql": "colour > 1"}]).to_string()),
        ("rest", "app", "fallback", "true".to_owned()),
    ] {
        let annotations = json!({format!("switchyard.dev/{annotation}"): value});
        let service = json!({"apiVersion": "v1", "kind": "Service", "name": service});
        let trigger = json!({
            "apiVersion": "eventing.knative.dev/v1",
            "kind": "Trigger",
            "metadata": {"name": name, "namespace": "test", "annotations": annotations},
            "spec": {"broker": "default", "subscriber": {"ref": service}},
        });
        manifests += &format!("---\n{trigger}\n");
    }
    site.write("app.yaml", &manifests)?;
    let members = json!({"source": "/tick", "region": "asia", "data": {"total": 50}});
    site.write("event.json", &envelope("a", members).to_string())
}

/// Checks what both ways have in common, and gives the items.
fn expect_verdicts(printed: &str) -> Result<Value> {
    let items = serde_json::from_str::<Value>(printed)?["items"].take();
    ensure_eq!(items.as_array().map(Vec::len), Some(5), "{items}");
    let expected: [(_, _, &[_]); 5] = [
        ("held", true, &[]),
        ("ticks", true, &[]),
        ("americas", false, &["[1].exact", "region", "asia"]),
        ("broken", false, &["cesql", "colour"]),
        ("rest", false, &[]),
    ];
    for (index, (trigger, matched, parts)) in expected.into_iter().enumerate() {
        let item = &items[index];
        ensure!(item["trigger"] == trigger && item["matched"] == matched, "{index} in {items}");
        expect_parts(&item["reason"].to_string(), parts)?;
    }
    let claimed = items[4]["reason"].to_string();
    ensure!(claimed.contains("held") || claimed.contains("ticks"), "no claimant in {claimed}");
    Ok(items)
}

async fn explain_says_the_same_from_manifests_and_from_a_server(site: &Installation) -> Result<()> {
    write_files(site)?;
    let args = ["explain", "test/default", "--event", "-", "-f", "app.yaml", "-o", "json"];
    let event = File::open(site.folder().join("event.json"))?;
    let offline = site.spawn_reading(site.command(&args), event)?.finish().await?;
    ensure_eq!(expect_verdicts(&offline.expect_success()?)?[0].get("holding"), None::<&Value>);

    let subscriber = Subscriber::accepting()?;
    let service = format!("app={}", subscriber.url);
    let node = site.start(&["-f", "app.yaml", "--service", &service, "--partitions", "1"]).await?;
    let words = "explain test/default --event event.json";
    let online = client(site, &node, &format!("{words} -o json")).await?.expect_success()?;
    let items = expect_verdicts(&online)?;
    ensure!(items[0]["holding"] == true && items[1]["holding"] == false, "{items}");
    let text = client(site, &node, words).await?.expect_success()?;
    expect_parts(&text, &["yes (holding delivery)", "asia", "2 of 5 Triggers"])?;

    // A rule that starts further into the log is the one that counts.
    node.inlet()?.send(Message::event("earlier")).await?;
    let americas = node.context.trigger("americas", "");
    node.target().patch(&americas, &json!({"spec": {"filters": [{"exact": {"id": "b"}}]}})).await?;
    node.target().wait_ready(&americas).await?;
    expect_parts(&client(site, &node, words).await?.expect_success()?, &["filters[0].exact.id"])?;
    ensure_eq!(node.context.counter("switchyard_events_produced_total", &[]).await?, 1);
    Ok(())
}

async fn explain_names_the_cause_of_bad_input(site: &Installation) -> Result<()> {
    write_files(site)?;
    site.write("typeless.json", r#"{"specversion": "1.0", "id": "a", "source": "/a"}"#)?;
    let node = site.start(&["-f", "app.yaml"]).await?;
    for (words, cause) in [
        ("test/absent --event event.json", "absent"),
        ("test/absent --event event.json -f app.yaml", "absent"),
        ("test/default --event absent.json", "absent.json"),
        ("test/default --event typeless.json", "not a CloudEvent"),
        ("test/default --event event.json -f absent.yaml", "absent.yaml"),
        ("test/default --event - -f -", "not both"),
    ] {
        client(site, &node, &format!("explain {words}")).await?.expect_failure(&[cause])?;
    }
    let path = "/apis/switchyard.dev/v1/namespaces/test/brokers/default/explain";
    let junk = Message::default().with_body("application/json", "{");
    let answer = Client::http1().post(&format!("{}{path}", node.target().url), junk).await?;
    answer.expect_refusal(400, "not a CloudEvent")
}
