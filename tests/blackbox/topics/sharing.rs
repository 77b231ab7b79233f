//! What many routes to topics cost. `scripts/bench-sinks` measures their CPU.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kcat};

use super::{all_ready, creating_sink, trigger_to};
use crate::support::fleet::DELIVERIES;

scenarios!(embedded: fifty_routes_to_topics_use_the_connections_of_one);

async fn fifty_routes_to_topics_use_the_connections_of_one(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&[]).await?);
    let cx = &node.context;
    let inlet = cx.open(&cx.broker()).await?;
    let names: Vec<_> = (0..50).map(|number| format!("route-{number}")).collect();
    let route = async |names: &[String]| {
        let mut resources = Vec::new();
        for name in names {
            let sink = creating_sink(cx, &kcat, name, 1);
            resources.extend([trigger_to(cx, &sink).filter(json!({ "type": name })), sink]);
        }
        all_ready(cx, &resources).await?;
        inlet.send_all(names.iter().map(|name| Message::event(name).with("type", name))).await
    };

    route(&names[..1]).await?;
    cx.wait_counter(DELIVERIES, &[("outcome", "delivered")], 1).await?;
    let of_one = node.process.connections_to(&kcat.kafka.bootstrap)?;
    ensure!(of_one > 0, "no connection was seen");
    route(&names[1..]).await?;
    cx.wait_counter(DELIVERIES, &[("outcome", "delivered")], 50).await?;
    eventually("no more connections than one route had", async || {
        let of_fifty = node.process.connections_to(&kcat.kafka.bootstrap)?;
        ensure!(of_fifty <= of_one, "{of_fifty} against {of_one}");
        Ok(())
    })
    .await?;
    let last = kcat.records(&kcat.topic("route-49")).await?;
    ensure_eq!(last.iter().map(|record| record.id()).collect::<Vec<_>>(), ["route-49"]);
    Ok(())
}
