//! TLS on the ingress and the admin address, and the trust of deliveries.

use anyhow::{Context as _, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use switchyard_conformance::{
    Authority, Client, Context, Inlet, Message, Resource, Response, Subscriber, Target, ensure_eq,
    eventually,
};
use switchyard_testkit::process::{Installation, Process};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::sized;

scenarios!(embedded:
    strict_serves_only_tls_and_follows_its_files,
    permissive_serves_both_and_deliveries_follow_trust_bundles,
    unusable_settings_stop_the_start,
);
scenarios!(kafka: a_write_reaches_the_leader_over_tls);

const FILES: [&str; 3] = ["--tls-cert=tls.crt", "--tls-key=tls.key", "--tls-ca=ca.crt"];

/// Writes the three files, from a new authority.
fn certify(site: &Installation) -> Result<Authority> {
    let authority = Authority::generate()?;
    let (certificate, key) = authority.issue("127.0.0.1")?;
    site.write("tls.crt", &format!("\u{feff}{}", certificate.replace('\n', "\r\n")))?;
    site.write("tls.key", &key)?;
    // Only the certificate may be published.
    site.write("ca.crt", &(authority.pem() + &key))?;
    Ok(authority)
}

/// A node in strict mode.
struct Secured {
    process: Process,
    admin: String,
}

impl Secured {
    async fn start(site: &Installation, flags: &[&str]) -> Result<Self> {
        let mut process = site.spawn(site.serve_command(&[&FILES, flags].concat()))?;
        let admin = process.wait_line("admin listening on ").await?;
        let probe = format!("{}/readyz", plain(&admin));
        eventually("readiness", async || Client::http1().get(&probe).await?.expect_status(200))
            .await?;
        Ok(Self { process, admin })
    }

    fn context(&self, site: &Installation) -> Result<Context> {
        let mut config = kube::Config::new(self.admin.parse()?);
        config.root_cert_file = Some(site.folder().join("ca.crt"));
        config.root_cert = Some(Vec::new());
        Ok(Context::new(Target::configured(config)?, "test"))
    }
}

fn plain(url: &str) -> String {
    url.replace("https://", "http://")
}

/// Posts on a new connection, so with a new handshake.
async fn post(url: &str, trusted: &Authority, message: Message) -> Result<Response> {
    let tls =
        switchyard_auth::tls::client_config(Some(&trusted.pem())).map_err(anyhow::Error::msg)?;
    let connector = switchyard_auth::tls::connector(tls, legacy::connect::HttpConnector::new());
    let client = legacy::Client::builder(TokioExecutor::new()).build(connector);
    let mut request = http::Request::post(url).body(Full::new(message.body))?;
    *request.headers_mut() = message.headers;
    let (head, body) = client.request(request).await?.into_parts();
    let message = Message { headers: head.headers, body: body.collect().await?.to_bytes() };
    Ok(Response { status: head.status.as_u16(), version: head.version, message })
}

fn url_in(address: &Value) -> Result<String> {
    Ok(address["url"].as_str().context("no URL")?.into())
}

/// Passes the events of a Broker `front` on to the Broker `default`, by reference.
async fn chain(cx: &Context) -> Result<(Value, Resource)> {
    let front = cx.ready(&cx.named_broker("front")).await?;
    let destination = json!({ "ref": cx.broker().reference() });
    let link =
        cx.trigger("link", "").spec("broker", json!("front")).spec("subscriber", destination);
    cx.ready(&link).await?;
    Ok((front, link))
}

async fn strict_serves_only_tls_and_follows_its_files(site: &Installation) -> Result<()> {
    let first = certify(site)?;
    let node = Secured::start(site, &["--max-event-size", "1000"]).await?;
    let (cx, subscriber) = (node.context(site)?, Subscriber::accepting()?);
    cx.ready(&cx.broker()).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let (front, link) = chain(&cx).await?;
    let url = url_in(&front["status"]["address"])?;
    ensure!(url.starts_with("https://127.0.0.1:"), "{url}");
    let address = json!({ "name": "https", "url": url, "CACerts": first.pem() });
    ensure_eq!(front["status"]["addresses"], json!([address]));

    // A handshake that never ends holds up no other.
    let ingress: http::Uri = url.parse()?;
    let mut stalled = TcpStream::connect(ingress.authority().context("no host")?.as_str()).await?;
    stalled.write_all(&[0x16, 3]).await?;

    post(&url, &first, sized("at", 1000)).await?.expect_status(202)?;
    post(&url, &first, sized("over", 1001)).await?.expect_refusal(413, "1000")?;
    for client in [Client::http1(), Client::http2()] {
        client.post(&plain(&url), Message::event("plain")).await?.expect_refusal(404, "TLS")?;
    }
    let brokers = format!("{}/apis/eventing.knative.dev/v1/brokers", plain(&node.admin));
    Client::http1().get(&brokers).await?.expect_refusal(400, "TLS")?;

    let (server, ca) = (format!("--server={}", node.admin), "--ca=ca.crt");
    site.run(&["send", "test/front", "--id=by-name", &server, ca]).await?.expect_success()?;
    site.run(&["send", &url, "--id=by-url", ca]).await?.expect_success()?;
    site.run(&["send", &url]).await?.expect_failure(&["certificate"])?;
    subscriber.wait_ids(&["at", "by-name", "by-url"]).await?;

    let second = Authority::generate()?;
    let (certificate, key) = second.issue("127.0.0.1")?;
    site.write("tls.crt", &certificate)?;
    site.write("ca.crt", &(first.pem() + &second.pem()))?;
    eventually("the half-written pair to be refused, and the new authority shown", async || {
        ensure!(node.process.stderr().contains("is not the key of"), "no warning");
        let shown = cx.target.get(&link).await?["status"]["subscriberCACerts"].take();
        ensure_eq!(shown, first.pem() + &second.pem());
        Ok(())
    })
    .await?;
    post(&url, &first, Message::event("old")).await?.expect_status(202)?;
    site.write("tls.key", &key)?;
    eventually("the new certificate", async || post(&url, &second, Message::event("new")).await)
        .await?
        .expect_status(202)?;
    ensure!(post(&url, &first, Message::event("stale")).await.is_err(), "the old one is served");
    subscriber.expect_exactly(&["at", "by-name", "by-url", "old", "new"]).await?;
    drop(stalled);
    node.process.terminate().await?.expect_success().map(drop)
}

async fn permissive_serves_both_and_deliveries_follow_trust_bundles(
    site: &Installation,
) -> Result<()> {
    let authority = certify(site)?;
    let node = site.start(&[&FILES[..], &["--transport-encryption=permissive"]].concat()).await?;
    let cx = &node.context;
    let (_, subscriber) = cx.pipe().await?;
    let (front, link) = chain(cx).await?;
    let http = url_in(&front["status"]["address"])?;
    let https = http.replace("http://", "https://");
    let addresses = json!([
        { "name": "https", "url": https, "CACerts": authority.pem() },
        { "name": "http", "url": http },
    ]);
    ensure_eq!(front["status"]["addresses"], addresses);
    let linked = cx.target.get(&link).await?["status"]["subscriberUri"].take();
    ensure_eq!(linked, https.replace("front", "default"));
    let mut by_name = cx.broker().reference();
    by_name["address"] = json!("http");
    let named = link.spec("subscriber", json!({ "ref": by_name }));

    Inlet::new(&http).send(Message::event("plain")).await?;
    post(&https, &authority, Message::event("secure")).await?.expect_status(202)?;
    subscriber.expect_exactly(&["plain", "secure"]).await?;
    ensure_eq!(
        cx.ready(&named).await?["status"]["subscriberUri"],
        http.replace("front", "default")
    );

    let elsewhere = Context::new(cx.target.clone(), "bundles");
    trust_follows_the_bundles(&elsewhere, "switchyard").await
}

/// Only a labelled ConfigMap of the system namespace counts, and only for as long as it exists.
pub(crate) async fn trust_follows_the_bundles(cx: &Context, system_namespace: &str) -> Result<()> {
    let bundle = |namespace: &str, name: &str, label: &str, authority: &Authority| {
        let data = json!({ "ca.crt": BASE64_STANDARD.encode(authority.pem()) });
        let mut bundle =
            Resource::new("v1", "ConfigMap", namespace, name).field("binaryData", data);
        bundle.0["metadata"]["labels"] = json!({ "networking.knative.dev/trust-bundle": label });
        bundle
    };
    let (trusted, stranger) = (Authority::generate()?, Authority::generate()?);
    let sink = Subscriber::accepting()?;
    let no_retries = json!({ "retry": 0, "deadLetterSink": { "uri": sink.url } });
    let inlet = cx.open(&cx.broker().delivery(no_retries)).await?;
    // Each try has a subscriber of its own, and so a new connection.
    let mut tries = 0;
    let mut is_trusted = async |authority: &Authority| {
        tries += 1;
        let (id, subscriber) = (format!("try-{tries}"), Subscriber::secure(authority)?);
        cx.ready(&cx.trigger(&id, &subscriber.url).filter(json!({ "id": id }))).await?;
        inlet.send(Message::event(&id)).await?;
        eventually("an outcome", async || {
            ensure!(subscriber.attempts(&id) + sink.attempts(&id) > 0, "none yet");
            Ok(subscriber.attempts(&id) > 0)
        })
        .await
    };

    let ours = bundle(system_namespace, "company", "true", &trusted);
    cx.apply(&bundle(&cx.namespace, "tenants", "true", &stranger)).await?;
    cx.apply(&bundle(system_namespace, "unlabelled", "false", &stranger)).await?;
    cx.apply(&ours).await?;
    eventually("the bundle to be trusted", async || {
        ensure!(is_trusted(&trusted).await?, "it is not");
        Ok(())
    })
    .await?;
    ensure!(!is_trusted(&stranger).await?, "a ConfigMap that is no bundle is trusted");
    cx.target.delete(&ours).await?;
    eventually("the trust to end", async || {
        ensure!(!is_trusted(&trusted).await?, "it lasts");
        Ok(())
    })
    .await
}

async fn unusable_settings_stop_the_start(site: &Installation) -> Result<()> {
    site.write("other.key", &certify(site)?.issue("127.0.0.1")?.1)?;
    for (flags, cause) in [
        (&["--tls-cert=tls.crt"][..], "--tls-key"),
        (&["--tls-cert=absent.crt", "--tls-key=tls.key"], "cannot read absent.crt"),
        (&["--tls-cert=tls.key", "--tls-key=tls.crt"], "tls.key holds no PEM certificate"),
        (&["--tls-cert=tls.crt", "--tls-key=tls.crt"], "no unencrypted PEM private key"),
        (&["--tls-cert=tls.crt", "--tls-key=other.key"], "other.key is not the key"),
        (&["--tls-ca=tls.key"], "holds no PEM certificate"),
        (&["--transport-encryption=strict"], "needs --tls-cert"),
    ] {
        site.spawn(site.serve_command(flags))?.finish().await?.expect_failure(&[cause])?;
    }
    Ok(())
}

async fn a_write_reaches_the_leader_over_tls(site: &Installation) -> Result<()> {
    certify(site)?;
    let _leader = Secured::start(site, &["--roles=controller"]).await?;
    let follower = Secured::start(site, &["--roles=ingress"]).await?;
    let cx = follower.context(site)?;
    let config = cx.object("v1", "ConfigMap", "c").field("data", json!({ "a": "b" }));
    cx.apply(&config).await?;
    ensure_eq!(cx.target.get(&config).await?["data"]["a"], "b");
    Ok(())
}
