//! What storage shows to those who are not the installation.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use switchyard_conformance::{Context, Inlet, Message, Subscriber, ensure_eq, eventually, noise};
use switchyard_testkit::process::{Installation, Kcat, Kubernetes, Node};

use super::{
    SIGNING_KEY, broker_with_login, expect_hidden, login, password, signing_secret, sink_with_login,
};

scenarios!(kafka:
    logins_signing_keys_and_tokens_are_sealed,
    with_no_key_a_secret_is_refused,
    a_first_key_and_a_rotation_leave_nothing_behind,
    kubernetes_keeps_the_key_and_the_logins_in_secrets,
);
scenarios!(embedded: the_data_folder_is_its_owners_alone);

const KEY_VARIABLE: &str = "SWITCHYARD_SEALING_KEY";

/// The values of one of the installation's topics, as any Kafka client reads them.
async fn topic_text(site: &Installation, name: &str) -> Result<String> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-e", "-q", "-X", "fetch.wait.max.ms=10", "-t"]);
    kcat.arg(format!("{}.{name}", site.name));
    kcat.args(["-b", &site.kafka().context("no Kafka")?.bootstrap]);
    let text = site.spawn(kcat)?.finish().await?.expect_success()?;
    ensure!(!text.is_empty(), "the topic {name} is empty");
    Ok(text)
}

async fn expect_sealed(site: &Installation, topics: &[&str], secrets: &[&str]) -> Result<()> {
    for topic in topics {
        expect_hidden(secrets, topic, &topic_text(site, topic).await?)?;
    }
    Ok(())
}

/// `serve` without the key that every test's processes are given.
fn serve(site: &Installation, flags: &[&str]) -> Command {
    let mut command = site.serve_command(flags);
    command.env_remove(KEY_VARIABLE);
    command
}

async fn start(site: &Installation, flags: &[&str]) -> Result<Node> {
    Node::attach(site.spawn(serve(site, flags))?).await
}

async fn expect_no_start(site: &Installation, flags: &[&str], cause: &[&str]) -> Result<()> {
    let output = site.spawn(serve(site, flags))?.finish().await?;
    ensure!(!output.stderr.contains("damaged"), "{}", output.stderr);
    output.expect_failure(cause)
}

async fn logins_signing_keys_and_tokens_are_sealed(site: &Installation) -> Result<()> {
    site.write("tokens", "sender,system:serviceaccount:test:sender\n")?;
    let node = site.start(&["--authentication-oidc", "--token-file=tokens"]).await?;
    let (cx, kcat, password) = (&node.context, Kcat::new(site)?, password()?);
    cx.apply(&login(cx, &password)).await?;
    cx.apply(&signing_secret(cx)).await?;
    cx.ready(&sink_with_login(cx, &kcat, "out")?).await?;
    // More than one record of a topic holds.
    let long = BASE64_STANDARD.encode(noise(600_000));
    cx.apply(&cx.object("v1", "Secret", "long").field("data", json!({ "value": long }))).await?;
    let subscriber = Subscriber::accepting()?;
    let destination = json!({"uri": subscriber.url, "audience": "billing"});
    let trigger = cx.trigger("main", "").spec("subscriber", destination);
    let inlet = cx.open_with(&trigger.option("signing-secret", "signing")).await?;
    inlet.send(Message::event("a").with_header("authorization", "Bearer sender")).await?;
    let request = subscriber.wait_for("a").await?;
    ensure!(request.header("webhook-signature").is_some(), "it is not signed");

    let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
    let key = [json!(SIGNING_KEY.as_bytes()).to_string(), BASE64_STANDARD.encode(SIGNING_KEY)];
    let secrets = [&password, token.context("no token")?, &key[0], &key[1], &long[..40]];
    expect_sealed(site, &["revisions", "resources"], &secrets).await?;
    node.terminate().await
}

async fn with_no_key_a_secret_is_refused(site: &Installation) -> Result<()> {
    let node = start(site, &[]).await?;
    let secret = login(&node.context, "hush-hush");
    node.target().try_create(&secret).await?.expect_refusal(422, "--sealing-key")?;
    let empty = node.context.object("v1", "Secret", "login");
    node.context.apply(&empty).await?;
    let values = json!({"stringData": {"password": "hush-hush"}});
    node.target().try_patch(&empty, &values).await?.expect_refusal(422, "--sealing-key")?;
    node.terminate().await?;

    site.write("secret.json", &secret.0.to_string())?;
    expect_no_start(site, &["-f", "secret.json"], &["secret.json", "--sealing-key"]).await?;
    site.write("short", "hush-hush")?;
    expect_no_start(site, &["--sealing-key=short"], &["--sealing-key short", "32 bytes"]).await?;
    expect_sealed(site, &["resources"], &["hush-hush"]).await?;
    expect_hidden(&["hush-hush"], "the log", &site.logs().concat())
}

async fn a_first_key_and_a_rotation_leave_nothing_behind(site: &Installation) -> Result<()> {
    const TOPICS: [&str; 2] = ["revisions", "resources"];
    site.write("old", &BASE64_STANDARD.encode([1; 32]))?;
    site.write("new", &BASE64_STANDARD.encode([2; 32]))?;
    let (old, new) = ("--sealing-key=old", "--sealing-key=new");
    let reseal_with = async |flags: &[&str]| {
        let mut node = start(site, flags).await?;
        for topic in TOPICS {
            node.process.wait_line(&format!("the {topic} are now sealed")).await?;
        }
        node.terminate().await
    };

    let (node, subscriber) = (start(site, &[]).await?, Subscriber::accepting()?);
    let trigger = node.context.trigger("main", &format!("{}?key=hush-hush", subscriber.url));
    let inlet = node.context.open_with(&trigger.clone().option("paused", "true")).await?;
    inlet.send(Message::event("a")).await?;
    node.terminate().await?;
    for topic in TOPICS {
        ensure!(topic_text(site, topic).await?.contains("hush-hush"), "{topic} is not in clear");
    }

    reseal_with(&[old]).await?;
    expect_sealed(site, &TOPICS, &["hush-hush"]).await?;
    let sealed = topic_text(site, "revisions").await?;
    // Many times, since such an early exit races with the threads of the Kafka clients.
    for _ in 0..20 {
        expect_no_start(site, &[], &["sealed with the key", "has none", "--sealing-key"]).await?;
    }
    expect_no_start(site, &[new], &["sealed with the key", "--sealing-key"]).await?;
    ensure!(topic_text(site, "revisions").await? == sealed, "a refused process wrote");

    reseal_with(&[new, old]).await?;
    expect_no_start(site, &[old], &["sealed with the key"]).await?;
    let node = start(site, &[new]).await?;
    node.context.ready(&trigger.option("paused", "false")).await?;
    ensure_eq!(subscriber.wait_for("a").await?.path, "/?key=hush-hush");
    node.terminate().await
}

async fn kubernetes_keeps_the_key_and_the_logins_in_secrets(site: &Installation) -> Result<()> {
    let (cluster, name, password) = (Kubernetes::shared()?, site.name.as_str(), password()?);
    cluster.kubectl(&["create", "namespace", name]).await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig().display());
    let flags = ["--kubernetes", &kubeconfig, "--broker-class", name, "--system-namespace", name];
    let flags = [&flags[..], &["--leave-kinds=KafkaSink,KafkaSource,EventPolicy"]].concat();
    let role = |roles| [&flags[..], &["--ingress-url=http://ingress.test", roles]].concat();
    let (controller, data_plane) = (role("--roles=controller"), role("--roles=ingress,dispatcher"));
    let (leader, node) = tokio::try_join!(start(site, &controller), start(site, &data_plane))?;

    let target = cluster.target().await?.with_class(name);
    let (cx, subscriber) = (Context::fresh(target), Subscriber::accepting()?);
    cx.apply(&login(&cx, &password)).await?;
    cx.ready(&broker_with_login(&cx).await?).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let path = format!("/{}/default", cx.namespace);
    let inlet_at = |node: &Node| anyhow::Ok(Inlet::new(node.inlet()?.origin() + &path));
    inlet_at(&node)?.send(Message::event("a")).await?;
    subscriber.wait_for("a").await?;
    expect_sealed(site, &["revisions", "claims"], &[&password]).await?;
    tokio::try_join!(leader.terminate(), node.terminate())?;

    // As in a new cluster, until the Secret is restored too.
    let secret = format!("secret/{name}-sealing-key");
    let kubectl = async |verb| cluster.kubectl(&[verb, &secret, "-n", name, "-o=name"]).await;
    let saved = cluster.kubectl(&["get", &secret, "-n", name, "-o=json"]).await?;
    let mut saved: Value = serde_json::from_str(&saved)?;
    saved["metadata"] = json!({"namespace": name, "name": saved["metadata"]["name"]});
    kubectl("delete").await?;
    expect_no_start(site, &flags, &[&format!("Secret {name}/{name}-sealing-key")]).await?;
    ensure!(kubectl("get").await.is_err(), "a new key was made");
    cluster.kubectl(&["create", "-f", &cluster.file(&saved.to_string())?]).await?;
    let node = start(site, &flags).await?;

    // The login is dropped although, without the ConfigMap, nothing names its Secret.
    cx.target.delete(&cx.object("v1", "ConfigMap", "kafka")).await?;
    cx.target.wait_condition(&cx.broker(), "Ready", "False").await?;
    inlet_at(&node)?.send(Message::event("b")).await?;
    cx.target.delete(&login(&cx, &password)).await?;
    eventually("the Broker to refuse", async || {
        inlet_at(&node)?.post(Message::event("c")).await?.expect_status(503)
    })
    .await?;
    cx.clean_up().await?;
    cx.target.wait_gone(&cx.broker()).await?;
    node.terminate().await?;
    cluster.kubectl(&["delete", "namespace", name, "--wait=false"]).await.map(drop)
}

async fn the_data_folder_is_its_owners_alone(site: &Installation) -> Result<()> {
    let folders = ["data", "data/logs", "data/journals"].map(|name| site.folder().join(name));
    let modes_after_a_start = async || {
        site.start(&[]).await?.terminate().await?;
        let mode = |folder| Ok(format!("{:o}", fs::metadata(folder)?.permissions().mode() & 0o777));
        folders.iter().map(mode).collect::<Result<Vec<_>>>()
    };
    let open_up = || {
        folders.iter().try_for_each(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o755)))
    };
    ensure_eq!(modes_after_a_start().await?, ["700"; 3]);
    open_up()?;
    ensure_eq!(modes_after_a_start().await?, ["700"; 3]);
    open_up()?;
    site.write("data/someone-elses", "")?;
    ensure_eq!(modes_after_a_start().await?, ["755", "700", "700"]);
    Ok(())
}
