//! Who may use the admin port, and for what.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, Message, Resource, Response, ensure_eq, envelope, eventually,
};
use switchyard_testkit::process::{Installation, Kubernetes, Node};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::commands::client;

scenarios!(embedded: an_open_port_is_for_this_machine_only, rights_are_per_namespace);
scenarios!(kafka: a_follower_checks_rights_and_forwards_to_a_guarded_leader);

const TOKENS: &str = "\
token-of-the-operator,operator,1,\"switchyard:write:*\"
token-of-the-shop-team,shop-team,2,\"switchyard:write:shop\"
token-of-the-auditor,auditor,3,\"audit\"
";
const OPERATOR: &str = "token-of-the-operator";
const SHOP: &str = "token-of-the-shop-team";
const AUDITOR: &str = "token-of-the-auditor";
const GUARDED: [&str; 4] = ["--token-file", "tokens", "--admin-grant", "group:audit=read:shop"];
const EVENTING: &str = "/apis/eventing.knative.dev/v1";
const OWN: &str = "/apis/switchyard.dev/v1/namespaces";

/// `request` is a method and a path. An empty token is left out.
async fn call(node: &Node, token: &str, request: &str, body: &Value) -> Result<Response> {
    let (method, path) = request.split_once(' ').unwrap_or(("GET", request));
    let mut message = Message::default();
    if !token.is_empty() {
        message = message.with_header("authorization", &format!("Bearer {token}"));
    }
    if !body.is_null() {
        message = message.with_body("application/json", body.to_string());
    }
    let url = format!("{}{path}", node.target().url);
    Client::http1().request(method.parse::<Method>()?, &url, message).await
}

async fn expect(node: &Node, cases: &[(&str, &str, u16)]) -> Result<()> {
    for (token, request, status) in cases {
        let answer = call(node, token, request, &Value::Null).await?;
        ensure_eq!(answer.status, *status, "{request}: {}", answer.text());
    }
    Ok(())
}

async fn create(node: &Node, token: &str, resource: &Resource) -> Result<Response> {
    call(node, token, &format!("POST {}", resource.collection_path()), &resource.0).await
}

async fn an_open_port_is_for_this_machine_only(site: &Installation) -> Result<()> {
    let refused =
        site.run(&["serve", "--admin-addr", "0.0.0.0:0", "--roles", "controller"]).await?;
    refused.expect_failure(&["not on loopback", "--token-file"])?;
    site.run(&["serve", "--admin-grant", "ann"]).await?.expect_failure(&["user:NAME"])?;

    let node = site.start(&[]).await?;
    let own = &node.target().url;
    let url = format!("{own}{EVENTING}/brokers");
    let with = async |name, value| {
        Client::http1()
            .request(Method::GET, &url, Message::default().with_header(name, value))
            .await
    };
    with("host", "pages.test").await?.expect_refusal(403, "Host")?;
    with("origin", "http://pages.test").await?.expect_refusal(403, "Origin")?;
    with("kn-namespace", "shop").await?.expect_refusal(403, "deliveries")?;
    with("host", "localhost:1234").await?.expect_status(200)?;
    with("origin", own.as_str()).await?.expect_status(200)?;
    Client::http2().get(&url).await?.expect_status(200).map(drop)
}

async fn rights_are_per_namespace(site: &Installation) -> Result<()> {
    site.write("tokens", TOKENS)?;
    let flags = ["--metrics-addr", "127.0.0.1:0", "--log-level", "trace"];
    let node = site.start(&[&GUARDED[..], &flags].concat()).await?;
    let orders = Resource::broker("shop", "orders");
    create(&node, AUDITOR, &orders).await?.expect_refusal(403, "may not write brokers")?;
    create(&node, SHOP, &orders).await?.expect_status(201)?;
    create(&node, OPERATOR, &Resource::broker("bank", "orders")).await?.expect_status(201)?;
    let (post, smuggled) =
        (format!("POST {}", orders.collection_path()), Resource::broker("bank", "b"));
    call(&node, SHOP, &post, &smuggled.0).await?.expect_status(400)?;

    let (shop, bank) = (orders.path(), format!("{EVENTING}/namespaces/bank/brokers"));
    let cases = [
        ("", "/healthz", 200),
        ("", "/readyz", 200),
        ("", "/metrics", 401),
        ("", "/apis", 401),
        ("", &shop, 401),
        ("token-of-nobody-at-all", &shop, 401),
        (AUDITOR, "/apis", 200),
        (AUDITOR, &shop, 200),
        (AUDITOR, &format!("DELETE {shop}"), 403),
        (SHOP, &format!("{bank}/orders"), 403),
        (SHOP, &format!("{bank}/absent"), 403),
        (SHOP, &format!("{bank}?watch=true"), 403),
        (SHOP, &format!("DELETE {bank}/orders?dryRun=All"), 403),
        (SHOP, &format!("{EVENTING}/brokers"), 403),
        (SHOP, &format!("PUT {shop}/status"), 403),
        (SHOP, "/api/v1/namespaces/shop", 404),
        (SHOP, "PATCH /api/v1/namespaces/shop", 403),
        (SHOP, "/api/v1/namespaces", 403),
        (SHOP, "/metrics", 403),
        (SHOP, &format!("{OWN}/bank/brokers/orders/deadletters"), 403),
        (SHOP, &format!("{OWN}/bank/triggers/any/deadletters"), 403),
        (SHOP, &format!("{OWN}/bank/brokers/orders/deadletters/jobs/any"), 403),
        (AUDITOR, &format!("DELETE {OWN}/shop/brokers/orders/deadletters"), 403),
        (AUDITOR, &format!("POST {OWN}/shop/triggers/any/deadletters/redrive"), 403),
        (SHOP, &format!("{OWN}/bank/kafkasources/any/deadletters"), 403),
        (SHOP, &format!("POST {OWN}/bank/brokers/orders/replay"), 403),
        (AUDITOR, &format!("POST {OWN}/shop/triggers/any/skip"), 403),
        (SHOP, &format!("{OWN}/bank/triggers/any/moves"), 403),
        (SHOP, &format!("POST {OWN}/bank/brokers/orders/explain"), 403),
        (OPERATOR, "POST /internal/v1/writes", 421),
        (OPERATOR, &format!("{EVENTING}/brokers"), 200),
        (OPERATOR, "/metrics", 200),
    ];
    expect(&node, &cases).await?;

    client(site, &node, "get brokers -n shop").await?.expect_failure(&["--token"])?;
    let listed = client(site, &node, &format!("get brokers -n shop --token {AUDITOR}")).await?;
    ensure!(listed.expect_success()?.contains("orders"));

    let stdout = node.process.stdout();
    let metrics = stdout.lines().find_map(|line| line.strip_prefix("metrics listening on "));
    for (path, status) in [("/metrics", 200), ("/readyz", 200), ("/apis", 404)] {
        let url = format!("{}{path}", metrics.unwrap_or_default());
        Client::http1().get(&url).await?.expect_status(status)?;
    }

    an_explanation_leaves_out_guests(&node).await?;
    secrets_stay_unseen(&node).await?;
    one_caller_cannot_take_every_watch(&node).await?;
    ensure_eq!(site.log_excerpt("hunter2") + &site.log_excerpt("token-of-"), "");
    node.terminate().await
}

async fn an_explanation_leaves_out_guests(node: &Node) -> Result<()> {
    let shared = Resource::broker("shop", "shared").option("allowed-namespaces", "bank");
    let mut reference = shared.reference();
    reference["namespace"] = json!("shop");
    let own = Resource::trigger("shop", "own", "shared", "http://sink.test");
    let guest = Resource::trigger("bank", "guest", "shared", "http://sink.test")
        .field("spec", json!({"brokerRef": reference, "subscriber": {"uri": "http://sink.test"}}));
    for resource in [shared, own, guest] {
        create(node, OPERATOR, &resource).await?.expect_status(201)?;
    }
    let request = format!("POST {OWN}/shop/brokers/shared/explain");
    let count = async |token| {
        let answer = call(node, token, &request, &envelope("a", json!({}))).await?;
        anyhow::Ok(answer.expect_status(200)?.json()["items"].as_array().map_or(0, Vec::len))
    };
    eventually("both Triggers", async || {
        ensure_eq!(count(OPERATOR).await?, 2);
        Ok(())
    })
    .await?;
    ensure_eq!(count(AUDITOR).await?, 1);
    Ok(())
}

async fn secrets_stay_unseen(node: &Node) -> Result<()> {
    let plain = Resource::new("v1", "Secret", "shop", "login")
        .field("stringData", json!({"password": "hunter2"}));
    let secret = plain.clone().annotate("deployer.test/original", &plain.0.to_string());
    let (all, one) = (secret.collection_path(), secret.path());
    for (request, body, status) in [
        (format!("POST {all}?dryRun=All"), &secret.0, 201),
        (format!("POST {all}"), &secret.0, 201),
        (format!("POST {all}"), &secret.0, 409),
        (format!("PATCH {one}"), &json!({"kind": "ConfigMap"}), 400),
        (format!("PATCH {one}/status"), &json!({"status": {}}), 200),
        (all.clone(), &Value::Null, 200),
        (format!("DELETE {one}"), &Value::Null, 200),
    ] {
        let answer = call(node, SHOP, &request, body).await?.expect_status(status)?.text();
        ensure!(!answer.contains("hunter2"), "{request}: {answer}");
    }
    Ok(())
}

async fn one_caller_cannot_take_every_watch(node: &Node) -> Result<()> {
    let watch = async |token| {
        let mut tcp = TcpStream::connect(node.target().url.trim_start_matches("http://")).await?;
        let head = format!(
            "GET {EVENTING}/namespaces/shop/triggers?watch=true HTTP/1.1\r\n\
             Host: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
        );
        tcp.write_all(head.as_bytes()).await?;
        let mut status = [0; "HTTP/1.1 200".len()];
        tcp.read_exact(&mut status).await?;
        anyhow::Ok((String::from_utf8_lossy(&status[9..]).into_owned(), tcp))
    };
    let mut open = Vec::new();
    for _ in 0..64 {
        let (status, tcp) = watch(SHOP).await?;
        ensure_eq!(status, "200");
        open.push(tcp);
    }
    ensure_eq!(watch(SHOP).await?.0, "429");
    ensure_eq!(watch(AUDITOR).await?.0, "200");
    open.clear();
    eventually("room for a watch", async || {
        ensure_eq!(watch(SHOP).await?.0, "200");
        Ok(())
    })
    .await
}

async fn a_follower_checks_rights_and_forwards_to_a_guarded_leader(
    site: &Installation,
) -> Result<()> {
    site.write("tokens", TOKENS)?;
    let with_role = |role| [&GUARDED[..], &["--roles", role]].concat();
    let _leader = site.start(&with_role("controller")).await?;
    let follower = site.start(&with_role("ingress")).await?;
    let settings = Resource::new("v1", "ConfigMap", "shop", "settings");
    create(&follower, AUDITOR, &settings).await?.expect_status(403)?;
    create(&follower, SHOP, &settings).await?.expect_status(201).map(drop)
}

/// For processes that authenticate on Kubernetes, where `namespace` has a Broker `default`.
pub(crate) async fn expect_reviews(
    cluster: &Kubernetes,
    controller: &Node,
    ingress: &Node,
    namespace: &str,
) -> Result<()> {
    let kubectl = async |words: &str| {
        let args: Vec<_> = words.split(' ').chain(["-n", namespace]).collect();
        anyhow::Ok(cluster.kubectl(&args).await?.trim().to_owned())
    };
    kubectl("create serviceaccount reader").await?;
    let (usual, ours, foreign) = tokio::try_join!(
        kubectl("create token reader"),
        kubectl("create token reader --audience=switchyard-admin"),
        kubectl("create token reader --audience=another"),
    )?;
    let own = format!("{OWN}/{namespace}/brokers/default/deadletters");
    expect(controller, &[("", &own, 401), (&foreign, &own, 401), (&ours, &own, 403)]).await?;

    let account = format!("--serviceaccount={namespace}:reader");
    let brokers = "--verb=get --resource=brokers.eventing.knative.dev";
    kubectl(&format!("create role viewer {brokers}")).await?;
    kubectl(&format!("create rolebinding viewer --role=viewer {account}")).await?;
    let may_view = format!(
        "auth can-i get brokers.eventing.knative.dev --as=system:serviceaccount:{namespace}:reader"
    );
    eventually("the right to view", async || kubectl(&may_view).await).await?;
    expect(controller, &[(&ours, &own, 403)]).await?;

    kubectl(&format!("create role reader {brokers}/deadletters")).await?;
    kubectl(&format!("create rolebinding reader --role=reader {account}")).await?;
    eventually("the right to hold", async || expect(controller, &[(&ours, &own, 200)]).await)
        .await?;
    let other = format!("{OWN}/default/brokers/default/deadletters");
    let cases = [(&*usual, &*own, 200), (&ours, &other, 403), (&ours, "/metrics", 403)];
    expect(controller, &cases).await?;

    let search = format!("{OWN}/{namespace}/brokers/default/explain?id=absent");
    expect(controller, &[(&ours, &search, 403)]).await?;
    kubectl(&format!("create role events {brokers}/events")).await?;
    kubectl(&format!("create rolebinding events --role=events {account}")).await?;
    eventually("the right to events", async || expect(controller, &[(&ours, &search, 200)]).await)
        .await?;
    let overview =
        call(controller, &ours, "/apis/switchyard.dev/v1/overview", &Value::Null).await?;
    ensure_eq!(overview.json()["totals"]["brokers"], 0, "without the right to list");
    expect(ingress, &[(&ours, &own, 403), ("", "/readyz", 200)]).await
}
