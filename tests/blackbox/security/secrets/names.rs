//! A name counts only while its owner vouches for it: a host's, and a service account's.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, Reply, Subscriber, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Node};

scenarios!(embedded:
    an_address_outlasts_a_failing_resolver_but_not_its_name,
    an_outside_issuer_names_no_service_account,
);

/// A node whose every lookup is answered by `resolver.c`.
async fn start_with_own_resolver(site: &Installation) -> Result<Node> {
    site.write("resolver.c", include_str!("resolver.c"))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-shared", "-fPIC", "-o", "resolver.so", "resolver.c"]);
    site.spawn(compiler)?.finish().await?.expect_success()?;
    let mut serve = site.serve_command(&[]);
    serve.env("LD_PRELOAD", site.folder().join("resolver.so"));
    Node::attach(site.spawn(serve)?).await
}

/// It takes the 30 s for which an answer is kept.
async fn an_address_outlasts_a_failing_resolver_but_not_its_name(
    site: &Installation,
) -> Result<()> {
    let node = start_with_own_resolver(site).await?;
    let (cx, inlet) = (&node.context, node.context.open(&node.context.broker()).await?);
    // Each delivery then needs a new connection, and so an address.
    let closing = |_: &_| Reply::new(202, Message::default().with_header("connection", "close"));
    let (kept, removed) = (Subscriber::start(closing)?, Subscriber::start(closing)?);
    for (name, subscriber) in [("kept", &kept), ("removed", &removed)] {
        site.write(&format!("zone/{name}.test"), "127.0.0.1")?;
        let url = subscriber.url.replace("127.0.0.1", &format!("{name}.test"));
        let trigger = cx.trigger(name, &url).filter(json!({ "type": name }));
        cx.ready(&trigger.delivery(json!({"retry": 0}))).await?;
        inlet.send(Message::event("first").with("type", name)).await?;
        subscriber.wait_for("first").await?;
    }
    site.write("zone/kept.test", "SERVFAIL")?;
    std::fs::remove_file(site.folder().join("zone/removed.test"))?;

    let mut sent = 0;
    let letters = eventually("a delivery to the removed name to fail", async || {
        sent += 1;
        inlet.send(Message::event(&format!("e{sent}")).with("type", "removed")).await?;
        let letters = cx.list_dead_letters("default", "").await?;
        ensure!(!letters.is_empty(), "{} have arrived", removed.count());
        Ok(letters)
    });
    let reason = letters.await?[0]["reason"].to_string();
    ensure!(reason.contains("removed.test: it does not exist"), "{reason}");

    let lookups =
        async || anyhow::Ok(cx.target.metrics().await?.sum("switchyard_dns_lookups_total", &[]));
    let before = lookups().await?;
    for id in ["second", "third"] {
        inlet.send(Message::event(id).with("type", "kept")).await?;
        kept.wait_for(id).await?;
    }
    ensure!(lookups().await? > before, "the failing resolver was never asked");
    node.terminate().await
}

/// Another installation is the issuer, since it names its Triggers as service accounts.
async fn an_outside_issuer_names_no_service_account(site: &Installation) -> Result<()> {
    site.write("tokens", "sender,system:serviceaccount:test:sender\n")?;
    let mut serve = site.command(&["serve", "--data-dir=issuer", "--authentication-oidc"]);
    serve.args(["--token-file=tokens", "--ingress-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0"]);
    let (issuer, subscriber) = (Node::attach(site.spawn(serve)?).await?, Subscriber::accepting()?);
    let audience = "eventing.knative.dev/broker/test/default";
    let destination = json!({"uri": subscriber.url, "audience": audience});
    let trigger = issuer.context.trigger("main", "").spec("subscriber", destination);
    let inlet = issuer.context.open_with(&trigger).await?;
    inlet.send(Message::event("a").with_header("authorization", "Bearer sender")).await?;
    let request = subscriber.wait_for("a").await?;
    let token = request.header("authorization").context("no token")?;

    let trusting = ["--authentication-oidc", "--oidc-issuer", &inlet.origin()];
    let answer_with = async |flags: &[&str]| {
        let node = site.start(&[&trusting[..], flags].concat()).await?;
        let inlet = node.context.open(&node.context.broker()).await?;
        let answer = inlet.post(Message::event("b").with_header("authorization", token)).await?;
        node.terminate().await.map(|()| answer)
    };
    answer_with(&[]).await?.expect_refusal(401, "--oidc-prefix")?;
    let prefixed = ["--oidc-prefix=far:", "--default-authorization-mode=allow-all"];
    ensure_eq!(answer_with(&prefixed).await?.status, 202);
    issuer.terminate().await
}
