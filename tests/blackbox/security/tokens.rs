//! The tokens that deliveries carry: the installation's own, and the API server's.

use anyhow::{Context as _, Result, ensure};
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, ClosedPort, Context, Inlet, Message, Request, Resource, Subscriber, condition,
    ensure_eq, eventually,
};
use switchyard_testkit::process::{Installation, Kubernetes};

scenarios!(embedded: subscribers_verify_what_the_installation_signs, the_api_server_vouches_for_a_trigger);

fn with_audience(cx: &Context, name: &str, url: &str) -> Resource {
    cx.trigger(name, "").spec("subscriber", json!({"uri": url, "audience": "billing"}))
}

fn subject(cx: &Context, trigger: &str) -> String {
    format!("system:serviceaccount:{}:{trigger}-oidc-eventing.knative.dev-trigger", cx.namespace)
}

fn token_of(request: &Request) -> Result<&str> {
    let header = request.message.header("authorization");
    header.and_then(|it| it.strip_prefix("Bearer ")).context("no bearer token")
}

async fn send(inlet: &Inlet, token: &str, id: &str) -> Result<()> {
    inlet.send(Message::event(id).with_header("authorization", &format!("Bearer {token}"))).await
}

/// The claims, as a subscriber that knows only the issuer's URL would check them.
async fn verified(issuer: &str, request: &Request, audience: &str) -> Result<Value> {
    let get = async |url: &str| {
        anyhow::Ok(Client::http1().get(url).await?.expect_success()?.message.json())
    };
    let discovery = get(&format!("{issuer}/.well-known/openid-configuration")).await?;
    ensure_eq!(discovery["issuer"], issuer);
    let keys = get(discovery["jwks_uri"].as_str().context("no jwks_uri")?).await?;
    let (keys, token) = (serde_json::from_value::<JwkSet>(keys)?, token_of(request)?);
    let id = jsonwebtoken::decode_header(token)?.kid.context("no kid")?;
    let key = DecodingKey::from_jwk(keys.find(&id).context("its key is not published")?)?;
    let mut checks = Validation::new(Algorithm::ES256);
    checks.set_issuer(&[issuer]);
    checks.set_audience(&[audience]);
    Ok(jsonwebtoken::decode(token, &key, &checks)?.claims)
}

async fn subscribers_verify_what_the_installation_signs(site: &Installation) -> Result<()> {
    let sender = "a-static-token-for-the-test";
    site.write("tokens.csv", &format!("{sender},system:serviceaccount:shop:sender,1\n"))?;
    let flags =
        ["--authentication-oidc", "--token-file=tokens.csv", "--subscriber-token-lifetime=4"];
    let node = site.start(&flags).await?;
    let cx = &Context::new(node.target().clone(), "shop");
    let (billing, plain, last) =
        (Subscriber::accepting()?, Subscriber::accepting()?, Subscriber::accepting()?);
    let (dead, closed) = (Subscriber::accepting()?, ClosedPort::reserve()?);

    let inlet = cx.open(&cx.broker().option("allowed-namespaces", "team")).await?;
    let next = cx.open(&cx.named_broker("next")).await?;
    let made = cx.ready(&with_audience(cx, "billing", &billing.url)).await?;
    let account = &made["status"]["auth"]["serviceAccountName"];
    ensure_eq!(*account, "billing-oidc-eventing.knative.dev-trigger");
    let sink = json!({"retry": 0, "deadLetterSink": {"uri": dead.url, "audience": "morgue"}});
    let guest = Resource::trigger("team", "lost", "", "").field(
        "spec",
        json!({
            "brokerRef": {"namespace": "shop", "name": "default"},
            "subscriber": {"uri": closed.url},
            "delivery": {"retry": 0},
        }),
    );
    for trigger in [
        cx.trigger("plain", &plain.url),
        cx.trigger("failing", &closed.url).delivery(sink),
        cx.trigger("onward", &next.url),
        Resource::trigger("shop", "last", "next", &last.url),
        cx.trigger("lost", &closed.url).delivery(json!({"retry": 0})),
        guest,
    ] {
        cx.ready(&trigger).await?;
    }
    send(&inlet, sender, "first").await?;

    let (issuer, first) = (inlet.origin(), billing.wait_for("first").await?);
    let claims = verified(&issuer, &first, "billing").await?;
    ensure_eq!(claims["sub"], subject(cx, "billing"));
    ensure!(verified(&issuer, &first, "morgue").await.is_err());
    let letter = verified(&issuer, &dead.wait_for("first").await?, "morgue").await?;
    ensure_eq!(letter["sub"], subject(cx, "failing"));
    ensure!(token_of(&plain.wait_for("first").await?).is_err());
    last.wait_for("first").await?;
    let replayed = Message::event("replayed")
        .with_header("authorization", &format!("Bearer {}", token_of(&first)?));
    next.post(replayed).await?.expect_status(401)?;

    let letters = "/apis/switchyard.dev/v1/namespaces/shop/brokers/default/deadletters";
    let listed = async |query: &str| {
        let mut list = cx.target.fetch_admin(&format!("{letters}?{query}")).await?.message.json();
        let items: Vec<Value> = serde_json::from_value(list["items"].take())?;
        anyhow::Ok(Value::from_iter(items.iter().map(|it| it["triggerNamespace"].clone())))
    };
    eventually("a dead letter of each namesake", async || {
        ensure_eq!(listed("trigger=lost&triggerNamespace=team").await?, json!(["team"]));
        ensure_eq!(listed("trigger=lost").await?, json!(["shop"]));
        Ok(())
    })
    .await?;

    eventually("a renewed token", async || {
        let id = format!("later-{}", billing.count());
        send(&inlet, sender, &id).await?;
        let renewed = verified(&issuer, &billing.wait_for(&id).await?, "billing").await?;
        ensure!(renewed["exp"].as_u64() > claims["exp"].as_u64(), "it is still the first");
        Ok(())
    })
    .await?;
    ensure_eq!(site.log_excerpt(token_of(&first)?), "");
    node.terminate().await
}

async fn the_api_server_vouches_for_a_trigger(site: &Installation) -> Result<()> {
    let (cluster, name) = (Kubernetes::shared()?, site.name.as_str());
    cluster.kubectl(&["create", "namespace", name]).await?;
    let kubeconfig = cluster.kubeconfig().to_string_lossy();
    let mode = ["--kubernetes", "--kubeconfig", &kubeconfig, "--authentication-oidc"];
    let own =
        ["--broker-class", name, "--system-namespace", name, "--leave-kinds=KafkaSink,KafkaSource"];
    let node = site.start(&[&mode[..], &own].concat()).await?;
    let cx = &Context::new(cluster.target().await?.with_class(name), name);
    let (billing, last) = (Subscriber::accepting()?, Subscriber::accepting()?);

    let inlet = cx.open(&cx.broker()).await?;
    let next = cx.named_broker("next");
    cx.ready(&next).await?;
    cx.ready(&cx.trigger("onward", "").spec("subscriber", json!({"ref": next.reference()})))
        .await?;
    cx.ready(&Resource::trigger(name, "last", "next", &last.url)).await?;

    // An account that someone else made is not the Trigger's to speak for.
    let account = "billing-oidc-eventing.knative.dev-trigger";
    cluster.kubectl(&["-n", name, "create", "serviceaccount", account]).await?;
    let trigger = with_audience(cx, "billing", &billing.url).delivery(json!({"retry": 0}));
    cx.apply(&trigger).await?;
    let refused = cx.target.wait_condition(&trigger, "OIDCIdentityCreated", "False").await?;
    ensure_eq!(condition(&refused, "Ready")["reason"], "ServiceAccountUnavailable");
    let audience = format!("--audience=eventing.knative.dev/broker/{name}/default");
    let sender = cluster.kubectl(&["-n", name, "create", "token", account, &audience]).await?;
    send(&inlet, sender.trim(), "held").await?;
    last.wait_for("held").await?;
    ensure_eq!(billing.count(), 0);

    cluster.kubectl(&["-n", name, "delete", "serviceaccount", account]).await?;
    let ready = cx.target.wait_ready(&trigger).await?;
    ensure_eq!(ready["status"]["auth"]["serviceAccountName"], account);
    let made = cx.target.get(&cx.object("v1", "ServiceAccount", account)).await?;
    ensure_eq!(made["metadata"]["ownerReferences"][0]["uid"], ready["metadata"]["uid"]);
    let request = billing.wait_for("held").await?;
    let review = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": token_of(&request)?, "audiences": ["billing"]},
    });
    let review = cluster.file(&review.to_string())?;
    let shown = "-o=jsonpath={.status.user.username}";
    let user = cluster.kubectl(&["create", "--validate=false", "-f", &review, shown]).await?;
    ensure_eq!(user.trim(), subject(cx, "billing"));

    let discovery = cluster.kubectl(&["get", "--raw", "/.well-known/openid-configuration"]).await?;
    let issuer = &serde_json::from_str::<Value>(&discovery)?["issuer"];
    let greedy =
        cx.trigger("greedy", "").spec("subscriber", json!({"uri": last.url, "audience": issuer}));
    cx.apply(&greedy).await?;
    let refused = cx.target.wait_condition(&greedy, "OIDCIdentityCreated", "False").await?;
    ensure_eq!(condition(&refused, "Ready")["reason"], "ReservedAudience");
    cx.clean_up().await?;
    node.terminate().await
}
