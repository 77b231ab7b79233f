//! A record's key, from a KafkaSource to a KafkaSink.

use std::fs;
use std::process::Command;

use anyhow::Result;
use switchyard_conformance::{ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kcat};

use super::{all_ready, creating_sink, source, to, trigger_to};

scenarios!(both: a_binary_key_keeps_its_bytes);

/// The last is text that only looks like base64.
const KEYS: [&[u8]; 3] = [b"\0\0\0\0\0\0\x30\xff", b"\0\0\0\0\0\0\0\x07", b"AAAAAAAAAAc="];

async fn a_binary_key_keeps_its_bytes(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&[]).await?);
    let (cx, topic) = (&node.context, kcat.create("in", 1).await?);
    let [direct, brokered] = ["direct", "brokered"].map(|name| creating_sink(cx, &kcat, name, 1));
    all_ready(cx, &[cx.broker(), trigger_to(cx, &brokered), brokered, direct.clone()]).await?;
    let sources = [("to-sink", to(&direct)), ("to-broker", to(&cx.broker()))];
    all_ready(cx, &sources.map(|(name, sink)| source(cx, &kcat, name, &topic, sink))).await?;

    // Through files, since the keys are not text.
    let records = site.folder().join("records");
    fs::write(&records, KEYS.map(|key| [key, b"|value\n"].concat()).concat())?;
    let run = async |script: String| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("kcat -b {} {script}", kcat.kafka.bootstrap)]);
        site.spawn(shell)?.finish().await?.expect_success()
    };
    run(format!("-P -t {topic} -K '|' <records")).await?;
    for name in ["direct", "brokered"] {
        let keys = eventually("every record", async || {
            run(format!("-C -t {} -e -q -f '%k\\n' >keys", kcat.topic(name))).await?;
            let keys = fs::read(site.folder().join("keys"))?;
            let keys = keys.split(|&byte| byte == b'\n').filter(|key| !key.is_empty());
            let keys = Vec::from_iter(keys.map(<[u8]>::to_vec));
            ensure_eq!(keys.len(), KEYS.len());
            Ok(keys)
        });
        let mut keys = keys.await?;
        keys.sort();
        ensure_eq!(keys, [KEYS[1], KEYS[0], KEYS[2]], "{name}");
    }
    Ok(())
}
