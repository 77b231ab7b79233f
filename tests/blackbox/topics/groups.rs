//! KafkaSources that share a consumer group.

use anyhow::Result;
use serde_json::json;
use switchyard_conformance::{Context, Subscriber};
use switchyard_testkit::process::{Installation, Kcat};

use super::source;

scenarios!(embedded: sources_of_different_topics_share_a_group);

async fn sources_of_different_topics_share_a_group(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&[]).await?);
    let mut readers = Vec::new();
    for (namespace, name) in [("ours", "first"), ("ours", "second"), ("theirs", "third")] {
        let cx = Context::new(node.target().clone(), namespace);
        let (topic, subscriber) = (kcat.create(name, 1).await?, Subscriber::accepting()?);
        kcat.produce(&topic, &[], &["before the source"]).await?;
        let reader = source(&cx, &kcat, name, &topic, json!({ "uri": subscriber.url }))
            .spec("consumerGroup", json!(kcat.topic("group")))
            .spec("initialOffset", json!("latest"));
        cx.ready(&reader).await?;
        kcat.produce(&topic, &[], &["once ready"]).await?;
        subscriber.wait_count(1).await?;
        readers.push((topic, subscriber));
    }
    for (topic, subscriber) in &readers {
        kcat.produce(topic, &[], &["beside the others"]).await?;
        subscriber.expect_exactly(&["partition:0/offset:1", "partition:0/offset:2"]).await?;
    }
    Ok(())
}
