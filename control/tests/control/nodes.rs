use serde_json::json;
use switchyard_control::ControlConfig;
use switchyard_revisions::RevisionWriter;
use switchyard_storage::Storage;
use switchyard_storage::ledger::LedgerWriter;
use tokio::net::TcpListener;

use crate::rig::*;

async fn serving(disk: &Disk, controller: bool) -> Node {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertise_url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let node = disk.start(ControlConfig { advertise_url, controller, ..config() }).await;
    tokio::spawn(axum::serve(listener, node.api.clone()).into_future());
    node
}

#[tokio::test]
async fn a_follower_forwards_writes_reads_them_back_and_outlives_the_leader() {
    let disk = Disk::new().await;
    let first = serving(&disk, true).await;
    let (second, follower) = (serving(&disk, true).await, serving(&disk, false).await);
    for n in 0..20 {
        let made = follower.create(config_map(&format!("c{n}"), json!({}))).await;
        assert_eq!(follower.get(&path_of(&made)).await, made);
    }
    let refusal = follower.expect(422, "POST", TRIGGERS, &trigger("t", "")).await;
    assert_eq!(refusal["details"]["causes"][0]["field"], "spec.broker");
    follower.ready(broker("b")).await;

    first.control.shutdown().await;
    let made = follower.ready(trigger("t", "b")).await;
    assert!(second.route(&made).is_some());
}

#[tokio::test]
async fn with_no_leader_a_write_is_refused_and_reads_go_on() {
    let disk = Disk::new().await;
    let leader = serving(&disk, true).await;
    leader.create(config_map("a", json!({}))).await;
    leader.control.shutdown().await;
    let follower = serving(&disk, false).await;
    let refusal = follower.expect(503, "POST", CONFIG_MAPS, &config_map("b", json!({}))).await;
    assert!(refusal["message"].as_str().unwrap().contains("no leader"), "{refusal}");
    assert_eq!(follower.names(CONFIG_MAPS).await, ["a"]);
}

#[tokio::test]
async fn a_leader_that_is_deposed_or_fenced_comes_back_unaided() {
    let disk = Disk::new().await;
    let node = serving(&disk, true).await;
    node.ready(broker("b")).await;

    disk.storage.leadership.lock().cancel();
    eventually("a new term", async || {
        (!disk.storage.leadership.lock().is_cancelled()).then_some(())
    })
    .await;
    node.ready(trigger("after-loss", "b")).await;

    LedgerWriter::take_over(disk.storage.journal("resources").await.unwrap()).await.unwrap();
    node.ready(trigger("after-resources", "b")).await;

    RevisionWriter::take_over(&*disk.storage).await.unwrap();
    node.ready(trigger("after-revisions", "b")).await;
    assert_eq!(node.routes.current().triggers().len(), 3);
}

#[tokio::test]
async fn a_restart_changes_no_object_and_no_route() {
    let (disk, node) = start().await;
    let objects = [node.ready(broker("b")).await, node.ready(trigger("t", "b")).await];
    let revision = node.routes.current().revision;
    node.control.shutdown().await;

    let node = disk.start(config()).await;
    for object in objects {
        assert_eq!(node.get(&path_of(&object)).await, object);
    }
    assert_eq!(node.routes.current().revision, revision);
}
