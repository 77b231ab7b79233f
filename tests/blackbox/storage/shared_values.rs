//! What many routes have in common is stored once, and no namespace can fill the revisions.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Authority, Context, Inlet, Message, Resource, Subscriber, condition, ensure_eq, eventually,
};
use switchyard_testkit::process::Installation;

scenarios!(both:
    an_inherited_dead_letter_sink_is_stored_once,
    a_trigger_that_outgrows_its_namespace_keeps_its_backlog,
);

const TRIGGERS: usize = 20;
pub(crate) const CERTIFICATE_BYTES: usize = 100_000;

/// A Broker whose dead-letter sink has large `CACerts`, and Triggers that inherit it.
pub(crate) struct Heirs {
    authority: Authority,
    sink: Subscriber,
    failing: Subscriber,
}

impl Heirs {
    pub(crate) async fn store(cx: &Context) -> Result<Self> {
        let authority = Authority::generate()?;
        let (sink, failing) = (Subscriber::secure(&authority)?, Subscriber::answering(&[400])?);
        let heirs = Self { authority, sink, failing };
        cx.ready(&heirs.broker(cx, CERTIFICATE_BYTES / heirs.authority.pem().len())).await?;
        for number in 0..TRIGGERS {
            cx.ready(&heirs.trigger(cx, number)).await?;
        }
        Ok(heirs)
    }

    fn broker(&self, cx: &Context, certificates: usize) -> Resource {
        let sink =
            json!({"uri": self.sink.url, "CACerts": self.authority.pem().repeat(certificates)});
        cx.broker().delivery(json!({"retry": 0, "deadLetterSink": sink}))
    }

    pub(crate) fn trigger(&self, cx: &Context, number: usize) -> Resource {
        cx.trigger(&format!("heir-{number}"), &self.failing.url)
    }

    /// Expects every Trigger to trust the sink, and to be Ready.
    pub(crate) async fn expect_served(&self, cx: &Context, ingress: &Inlet) -> Result<()> {
        ingress.send(Message::event("refused")).await?;
        self.sink.wait_count(TRIGGERS).await?;
        for number in 0..TRIGGERS {
            cx.target.wait_ready(&self.trigger(cx, number)).await?;
        }
        Ok(())
    }
}

/// The size of a ledger's journal, with all the history that it still has.
pub(crate) async fn stored_bytes(site: &Installation, ledger: &str) -> Result<usize> {
    let Some(kafka) = site.kafka() else {
        return written_bytes(&site.folder().join("data/journals").join(ledger));
    };
    let (mut kcat, topic) = (Command::new("kcat"), format!("{}.{ledger}", site.name));
    kcat.args(["-C", "-e", "-q", "-f", "%S\\n", "-b", &kafka.bootstrap, "-t", &topic]);
    let sizes = site.spawn(kcat)?.finish().await?.expect_success()?;
    sizes.lines().map(|size| Ok(size.parse::<usize>()?)).sum()
}

/// Leaves out zeros, which a file may hold ahead of its data.
fn written_bytes(path: &Path) -> Result<usize> {
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| written_bytes(&entry?.path())).sum();
    }
    Ok(fs::read(path)?.iter().filter(|&&byte| byte != 0).count())
}

async fn an_inherited_dead_letter_sink_is_stored_once(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let heirs = Heirs::store(&node.context).await?;
    node.terminate().await?;
    // The Broker itself is written again with each status.
    for (ledger, copies) in [("revisions", 2), ("resources", TRIGGERS / 2)] {
        let bytes = stored_bytes(site, ledger).await?;
        let expected = CERTIFICATE_BYTES..copies * CERTIFICATE_BYTES;
        ensure!(expected.contains(&bytes), "the {ledger} take {bytes} bytes");
    }

    let node = site.start(&[]).await?;
    let cx = &node.context;
    heirs.expect_served(cx, &node.inlet()?).await?;
    let trigger = cx.target.get(&heirs.trigger(cx, 0)).await?;
    ensure!(trigger["status"]["deadLetterSinkCACerts"].is_null());
    ensure_eq!(condition(&trigger, "DeadLetterSinkResolved")["reason"], "TooLargeToShow");

    cx.ready(&heirs.broker(cx, 3)).await?;
    eventually("certificates of an ordinary size to be shown", async || {
        let trigger = cx.target.get(&heirs.trigger(cx, 0)).await?;
        ensure_eq!(trigger["status"]["deadLetterSinkCACerts"], heirs.authority.pem().repeat(3));
        Ok(())
    })
    .await
}

async fn a_trigger_that_outgrows_its_namespace_keeps_its_backlog(
    site: &Installation,
) -> Result<()> {
    let node = site.start(&["--namespace-quota", "max-route-bytes=18KiB"]).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let long_url = |letter: &str| format!("{}{}", subscriber.url, letter.repeat(8000));
    let hog = |cx: &Context| cx.trigger("hog", &long_url("h")).filter(json!({"type": "none"}));
    let inlet = cx.open_with(&hog(cx)).await?;
    cx.ready(&cx.trigger("main", &subscriber.url).option("paused", "true")).await?;
    inlet.send(Message::event("before")).await?;

    let grown = cx.trigger("main", &long_url("m")).option("paused", "false");
    let refused = cx.unready(&grown).await?;
    ensure_eq!(condition(&refused, "Ready")["reason"], "QuotaExceeded");
    ensure!(condition(&refused, "Ready")["message"].to_string().contains("max-route-bytes"));
    inlet.send(Message::event("meanwhile")).await?;
    let neighbour = Context::new(cx.target.clone(), "neighbour");
    neighbour.open_with(&hog(&neighbour)).await?;

    cx.target.delete(&hog(cx)).await?;
    cx.target.wait_ready(&grown).await?;
    cx.expect_only(&inlet, &subscriber, &["before", "meanwhile"]).await?;
    ensure!(subscriber.requests().iter().all(|request| request.path.ends_with("mmm")));
    Ok(())
}
