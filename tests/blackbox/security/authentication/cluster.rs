//! Tokens from a real API server, sent by curl over TLS to an ingress that has no rights.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kubernetes};

use super::policy;

scenarios!(kafka: service_accounts_send_over_tls);

const CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -subj /CN=ingress -addext subjectAltName=IP:127.0.0.1";

async fn service_accounts_send_over_tls(site: &Installation) -> Result<()> {
    let (cluster, name) = (Kubernetes::shared()?, site.name.as_str());
    let target = cluster.target().await?.with_class(name);
    let cx = Context::fresh(target);
    cluster.kubectl(&["create", "namespace", name]).await?;
    let result = send_with_each_token(site, &cluster, &cx).await;
    cluster.kubectl(&["delete", "namespace", name, "--wait=false"]).await?;
    result
}

async fn send_with_each_token(
    site: &Installation,
    cluster: &Kubernetes,
    cx: &Context,
) -> Result<()> {
    let (name, certificate, key) = (site.name.as_str(), cluster.file("")?, cluster.file("")?);
    let mut request = Vec::from_iter(CERTIFICATE.split_whitespace());
    request.extend(["-out", &certificate, "-keyout", &key]);
    cluster.run("openssl", &request).await?.expect_success()?;
    cluster.kubectl(&["create", "serviceaccount", "-n", name, "plain"]).await?;
    let unprivileged = cluster.kubeconfig_for(name, "plain").await?;

    let common = ["--kubernetes", "--authentication-oidc", "--system-namespace", name];
    let own = ["--roles", "ingress", "--tls-cert", &certificate, "--tls-key", &key];
    let mut command = site.serve_command(&[&common[..], &own].concat());
    command.arg("--kubeconfig").arg(unprivileged);
    let mut ingress = site.spawn(command)?;
    let origin = ingress.wait_line("ingress listening on ").await?;
    ensure!(origin.starts_with("https://"), "{origin}");
    let kubeconfig = cluster.kubeconfig().to_str().context("a path that is not UTF-8")?;
    let own = ["--roles", "controller,dispatcher", "--broker-class", name];
    let addresses = ["--kubeconfig", kubeconfig, "--ingress-url", &origin];
    let _controller = site.start(&[&common[..], &own, &addresses].concat()).await?;

    let (inlet, subscriber) = cx.pipe().await?;
    cluster.kubectl(&["create", "serviceaccount", "-n", &cx.namespace, "plain"]).await?;
    let audience = format!("eventing.knative.dev/broker/{}/default", cx.namespace);
    ensure_eq!(cx.ready(&cx.broker()).await?["status"]["address"]["audience"], audience);
    let token = async |namespace: &str, audience: &str| {
        cluster
            .kubectl(&["create", "token", "plain", "-n", namespace, "--audience", audience])
            .await
    };
    let (local, foreign, misdirected) = tokio::try_join!(
        token(&cx.namespace, &audience),
        token(name, &audience),
        token(&cx.namespace, "eventing.knative.dev/broker/other/default"),
    )?;
    let expect = async |status: &str, id: &str, token: &str| {
        let event =
            json!({ "specversion": "1.0", "id": id, "source": "/", "type": "t" }).to_string();
        let bearer = format!("authorization: Bearer {}", token.trim());
        let headers = ["-H", "content-type: application/cloudevents+json", "-H", &bearer];
        let rest = ["-sS", "--noproxy", "*", "--cacert", &certificate, "-w", "%{http_code}"];
        let arguments = [&headers[..], &rest, &["-d", &event, &inlet.url]].concat();
        let answer = cluster.run("curl", &arguments).await?.expect_success()?;
        ensure!(answer.ends_with(status), "{id:.20} got {answer}, expected {status}");
        anyhow::Ok(())
    };

    let (signed, _) = local.rsplit_once('.').context("not a JWT")?;
    let (_, other_signature) = foreign.rsplit_once('.').context("not a JWT")?;
    expect("401", "none", "").await?;
    expect("401", "misdirected", &misdirected).await?;
    expect("401", "tampered", &format!("{signed}.{other_signature}")).await?;
    expect("403", "foreign", &foreign).await?;
    expect("202", "local", &local).await?;

    let subject = format!("system:serviceaccount:{name}:plain");
    cx.apply(&policy(cx, "guests", &cx.broker(), &subject, json!([]))).await?;
    eventually("the policy to apply", async || expect("202", "invited", &foreign).await).await?;
    expect("403", "left-out", &local).await?;
    ensure_eq!(subscriber.wait_for("invited").await?.attribute("sourceid"), Some(subject.as_str()));
    expect("413", &"long".repeat(20_000), &foreign).await?;
    subscriber.expect_exactly(&["local", "invited"]).await?;

    cx.ready(&cx.broker().annotate("switchyard.dev/rate-limit", "1")).await?;
    for status in ["429", "202"] {
        eventually(status, async || expect(status, "limited", &foreign).await).await?;
    }
    cx.clean_up().await
}
