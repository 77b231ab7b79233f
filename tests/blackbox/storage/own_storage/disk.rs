//! The embedded log on a real file system that fills up.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use switchyard_conformance::{Inlet, Message, Subscriber, ensure_eq, envelope, eventually};
use switchyard_testkit::process::{Installation, Process};

scenarios!(embedded: a_full_disk_is_named_and_freed_by_deleting_a_broker);

/// Makes the data folder a file system of 16 MiB, which lasts as long as the process returned.
/// A mount in a user namespace of its own needs no privileges.
async fn small_disk(site: &Installation) -> Result<(Process, PathBuf)> {
    let script =
        "mkdir disk && mount -t tmpfs -o size=16m none disk && echo mounted && exec sleep 600";
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script]);
    let mut holder = site.spawn(unshare)?;
    holder.wait_line("mounted").await?;
    let disk = PathBuf::from(format!("/proc/{}/cwd/disk", holder.id()));
    std::fs::create_dir(disk.join("data"))?;
    std::os::unix::fs::symlink(disk.join("data"), site.folder().join("data"))?;
    Ok((holder, disk))
}

/// Posts ever smaller events until none fits, and returns the last refusal.
async fn fill(inlet: &Inlet) -> Result<String> {
    let mut size = 256 * 1024;
    for _ in 0..1000 {
        let event = envelope("filler", json!({ "data": "x".repeat(size) }));
        let answer = inlet.post(Message::batch(&[event])).await?;
        if answer.status != 202 {
            ensure_eq!(answer.status, 503);
            size /= 4;
            if size == 0 {
                return Ok(answer.message.text());
            }
        }
    }
    bail!("the disk does not fill up")
}

async fn a_full_disk_is_named_and_freed_by_deleting_a_broker(site: &Installation) -> Result<()> {
    let (_holder, disk) = small_disk(site).await?;
    let node = site.start(&[]).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let trigger = cx.trigger("main", &subscriber.url);
    cx.open_with(&trigger.clone().option("paused", "true"))
        .await?
        .send(Message::event("before"))
        .await?;
    let hog = cx.named_broker("hog");
    let refusal = fill(&cx.open(&hog).await?).await?;

    // Control and checkpoints go on, also through a restart.
    for number in 0..5 {
        let data = json!({ "text": "x".repeat(20_000) });
        cx.apply(&cx.object("v1", "ConfigMap", &format!("map-{number}")).field("data", data))
            .await?;
    }
    cx.ready(&trigger.option("paused", "false")).await?;
    subscriber.wait_for("before").await?;
    ensure!(refusal.contains("the disk is full"), "{refusal}");
    node.terminate().await?;
    let node = site.start(&[]).await?;
    let (cx, inlet) = (&node.context, node.inlet()?);
    inlet.post(Message::event("refused")).await?.expect_refusal(503, "the disk is full")?;

    cx.target.delete(&hog).await?;
    eventually("room for events", async || inlet.send(Message::event("after")).await).await?;
    subscriber.expect_exactly(&["before", "after"]).await?;

    // The room is kept from other programs too.
    let mut other = File::create(disk.join("other"))?;
    ensure!(io::copy(&mut io::repeat(1).take(32 << 20), &mut other).is_err(), "it all fitted");
    cx.ready(&cx.named_broker("made-while-full")).await?;
    node.terminate().await
}
