//! Replicas of the last release are replaced one at a time, under load.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, Message, Subscriber, condition, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kcat, Node};

use super::holdings::{Connectors, Holdings};
use super::{NO_GRACE, released_command, start_released};
use crate::support::fleet::DELIVERIES;
use crate::support::load::Load;
use crate::topics::source;

scenarios!(kafka:
    old_and_new_replicas_share_the_work,
    new_features_wait_for_an_ingress_that_cannot_be_seen,
);

const PER_SECOND: u32 = 100;
const PARTITIONS: [&str; 2] = ["--partitions", "6"];

fn roles(roles: &str) -> Vec<&str> {
    [&["--roles", roles][..], &PARTITIONS].concat()
}

async fn old_and_new_replicas_share_the_work(site: &Installation) -> Result<()> {
    let start_new = async |it| site.start(&[&roles(it), NO_GRACE].concat()).await;
    let old_controller = start_released(site, &roles("ingress,controller")).await?;
    let old_dispatcher = start_released(site, &roles("ingress,dispatcher")).await?;
    let holdings = Holdings::store(site, &old_controller, &old_controller.context).await?;
    let connectors = Connectors::store(site, &old_controller.context).await?;
    let (live, added) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let others = json!([{ "not": { "exact": { "type": "held" } } }]);
    let trigger = old_controller.context.trigger("live", &live.url).filters(others.clone());
    old_controller.context.ready(&trigger).await?;

    let (load, mut remaining, mut before_added) = (Load::default(), Vec::new(), 0);
    load.inlets.replace(vec![old_controller.inlet()?, old_dispatcher.inlet()?]);
    let roll = async {
        let dispatcher = start_new("ingress,dispatcher").await?;
        load.inlets.replace(vec![old_dispatcher.inlet()?, dispatcher.inlet()?]);
        wait_delivering(&dispatcher, "live").await?;

        let controller = start_new("ingress,controller").await?;
        old_controller.terminate().await?;
        let cx = &controller.context;
        expect_held_back(cx).await?;
        ensure!(controller.process.stderr().contains("holding back"), "the log does not say so");

        // The old replica obeys what the new controller writes.
        cx.ready(&cx.trigger("added", &added.url).filters(others)).await?;
        load.wait_accepted(PER_SECOND as usize).await?;
        before_added = load.accepted.borrow().len();
        wait_delivering(&old_dispatcher, "added").await?;

        // It also takes up the checkpoints of a new one, as when an upgrade is undone.
        load.inlets.replace(vec![old_dispatcher.inlet()?, controller.inlet()?]);
        dispatcher.terminate().await?;
        load.wait_accepted(PER_SECOND as usize).await?;
        let so_far = load.accepted.borrow().clone();
        live.wait_drained(&so_far).await?;
        holdings.expect_waiting(cx).await?;
        expect_held_back(cx).await?;

        let dispatcher = start_new("ingress,dispatcher").await?;
        load.inlets.replace(vec![dispatcher.inlet()?, controller.inlet()?]);
        old_dispatcher.terminate().await?;
        wait_upgraded(cx).await?;
        load.wait_accepted(PER_SECOND as usize).await?;
        remaining.extend([controller, dispatcher]);
        Ok(())
    };
    load.during("live", PER_SECOND, roll).await?;

    let accepted = load.accepted.take();
    live.wait_drained(&accepted).await?;
    live.expect_no_repeats(|_| false)?;
    added.wait_drained(&accepted[before_added..]).await?;
    let controller = &remaining[0];
    holdings.expect_delivered(site, controller, &controller.context).await?;
    connectors.expect_delivered(&controller.context).await?;
    let [key, stored_key] = Holdings::secrets();
    wait_sealed(site, &[&key, &stored_key, &connectors.password]).await?;

    // A replica that could misread the revisions now stops instead.
    let late = site.spawn(released_command(site, &roles("ingress"))?)?;
    late.finish().await?.expect_failure(&["cannot read the routing table"])
}

async fn new_features_wait_for_an_ingress_that_cannot_be_seen(site: &Installation) -> Result<()> {
    let old = start_released(site, &[]).await?;
    let (_, subscriber) = old.context.pipe().await?;
    let old_ingress = start_released(site, &["--roles", "ingress"]).await?;
    old.terminate().await?;

    let mut new = site.start(&[]).await?;
    new.process.wait_line("an older ingress may run").await?;
    expect_held_back(&new.context).await?;
    // A released dispatcher would skip this one.
    let lenient = Message::event("lenient").with("subject", "");
    new.inlet()?.post(lenient).await?.expect_refusal(400, "upgraded")?;
    new.context.expect_only(&old_ingress.inlet()?, &subscriber, &[]).await?;

    // A source's record can wait for the upgrade, so it is no dead letter.
    let (cx, kcat) = (&new.context, Kcat::new(site)?);
    let topic = kcat.create("lenient", 1).await?;
    let headers = [("ce_specversion", "1.0"), ("ce_id", "record"), ("ce_source", "/")];
    let headers = [&headers[..], &[("ce_type", "t"), ("ce_dataschema", "#")]].concat();
    kcat.kafka.produce(&topic, &headers, None).await?;
    let to_broker = json!({ "ref": cx.broker().reference() });
    cx.ready(&source(cx, &kcat, "lenient", &topic, to_broker)).await?;
    new.process.wait_line("until every replica has been upgraded").await?;
    tokio::try_join!(old_ingress.terminate(), new.terminate())?;
    let _upgraded = site.start(NO_GRACE).await?;
    subscriber.expect_exactly(&["sentinel", "record"]).await
}

async fn wait_delivering(node: &Node, trigger: &str) -> Result<()> {
    eventually(&format!("a replica to deliver for {trigger}"), async || {
        ensure!(node.context.counter(DELIVERIES, &[("trigger", trigger)]).await? > 0);
        Ok(())
    })
    .await
}

async fn expect_held_back(cx: &Context) -> Result<()> {
    let broker = cx.target.wait_condition(&cx.broker(), "Upgraded", "False").await?;
    let message = condition(&broker, "Upgraded")["message"].as_str().unwrap_or_default();
    ensure!(message.contains("sealed credentials"), "{message}");
    ensure_eq!(condition(&broker, "Ready")["status"], "True");
    Ok(())
}

pub(super) async fn wait_upgraded(cx: &Context) -> Result<()> {
    eventually("the upgrade to be complete", async || {
        let broker = cx.target.get(&cx.broker()).await?;
        ensure!(condition(&broker, "Upgraded").is_null(), "{}", broker["status"]);
        Ok(())
    })
    .await
}

/// Waits until a Kafka client can read none of these in the installation's ledgers.
async fn wait_sealed(site: &Installation, secrets: &[&str]) -> Result<()> {
    let kafka = site.kafka().context("no Kafka")?;
    for ledger in ["resources", "revisions"] {
        eventually(&format!("the {ledger} to be sealed"), async || {
            let mut kcat = std::process::Command::new("kcat");
            let topic = format!("{}.{ledger}", site.name);
            kcat.args(["-C", "-e", "-q", "-b", &kafka.bootstrap, "-t", &topic]);
            let content = site.spawn(kcat)?.finish().await?.expect_success()?;
            ensure!(!content.is_empty(), "nothing was read");
            ensure!(!secrets.iter().any(|secret| content.contains(secret)), "a secret shows");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
