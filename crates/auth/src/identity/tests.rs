//! The authenticator against an issuer on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use parking_lot::Mutex;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::*;

const AUDIENCE: &str = "eventing.knative.dev/broker/shop/orders";

fn key(number: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[number; 32]).unwrap()
}

fn signed(header: &Value, claims: &Value, number: u8) -> String {
    let text = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64.encode(key(number).sign(text.as_bytes())))
}

struct Provider {
    url: String,
    /// The key that it publishes. With none, it answers 500.
    current: Mutex<Option<u8>>,
    fetches: AtomicUsize,
}

impl Provider {
    async fn start() -> (Arc<Self>, Authenticator) {
        Self::with_prefix("corp:").await
    }

    async fn with_prefix(prefix: &str) -> (Arc<Self>, Authenticator) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let trust = Trust {
            issuers: vec![issuer_url(&url).unwrap()],
            prefix: prefix.into(),
            groups_claim: Some("groups".into()),
            ..Trust::default()
        };
        let this = Arc::new(Self { url, current: Some(1).into(), fetches: 0.into() });
        tokio::spawn(this.clone().serve(listener));
        (this, Authenticator::start(trust).unwrap())
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let (status, body) = self.answer(&head);
            let answer = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
            stream.write_all(answer.as_bytes()).await.unwrap();
        }
    }

    fn answer(&self, head: &str) -> (u16, Value) {
        let Some(number) = *self.current.lock() else { return (500, Value::Null) };
        if head.starts_with("GET /.well-known/openid-configuration ") {
            return (200, json!({ "issuer": self.url, "jwks_uri": format!("{}/keys", self.url) }));
        }
        self.fetches.fetch_add(1, Ordering::Relaxed);
        let x = BASE64.encode(key(number).public_key());
        let usable = json!({ "kty": "OKP", "crv": "Ed25519", "kid": number.to_string(), "x": x });
        (200, json!({ "keys": [{ "kty": "oct", "k": x }, { "kty": "future" }, usable] }))
    }

    fn claims(&self) -> Value {
        json!({ "iss": self.url, "sub": "ann", "aud": ["other", AUDIENCE], "exp": 1e11, "groups": "ops" })
    }

    fn token(&self, number: u8) -> String {
        signed(&json!({ "alg": "EdDSA", "kid": number.to_string() }), &self.claims(), number)
    }
}

#[tokio::test]
async fn a_token_is_refused_for_each_thing_that_is_wrong_with_it() {
    let (provider, authenticator) = Provider::start().await;
    let identity = authenticator.authenticate(&provider.token(1), AUDIENCE).await.unwrap();
    assert_eq!(*identity, Identity { subject: "corp:ann".into(), groups: vec!["corp:ops".into()] });

    let header = json!({ "alg": "EdDSA", "kid": "1" });
    let claiming = |name: &str, value: Value| {
        let mut claims = provider.claims();
        claims[name] = value;
        signed(&header, &claims, 1)
    };
    let headed = |header: Value| signed(&header, &provider.claims(), 1);
    for (token, cause) in [
        (claiming("aud", json!("other")), "audience"),
        (claiming("aud", Value::Null), "audience"),
        (claiming("exp", json!(1000)), "expired"),
        (claiming("exp", Value::Null), "no exp"),
        (claiming("nbf", json!(1e10)), "not valid yet"),
        (claiming("iss", json!("https://elsewhere.invalid")), "not trusted"),
        (claiming("sub", json!("a\r\nb")), "sub"),
        (signed(&header, &provider.claims(), 2), "has signed it"),
        (headed(json!({ "alg": "none" })), "algorithm"),
        (headed(json!({ "alg": "HS256" })), "algorithm"),
        (headed(json!({ "alg": "EdDSA", "crit": ["b64"] })), "critical"),
        ("a.b.c".into(), "nor a JWT"),
        ("a".repeat(MAX_TOKEN_BYTES + 1), "longer"),
    ] {
        let refusal = authenticator.authenticate(&token, AUDIENCE).await;
        assert!(
            matches!(&refusal, Err(AuthError::Invalid(it)) if it.contains(cause)),
            "{refusal:?}"
        );
    }
    assert!(authenticator.authenticate(&provider.token(1), "a third").await.is_err());
}

#[tokio::test]
async fn senders_share_the_fetch_of_a_new_key_which_outlasts_an_outage() {
    let (provider, authenticator) = Provider::start().await;
    authenticator.authenticate(&provider.token(1), AUDIENCE).await.unwrap();
    *provider.current.lock() = Some(2);
    let mut senders = JoinSet::new();
    for number in 2..50 {
        let (authenticator, token) = (authenticator.clone(), provider.token(number));
        senders.spawn(async move { authenticator.authenticate(&token, AUDIENCE).await.is_ok() });
    }
    assert_eq!(senders.join_all().await.into_iter().filter(|&accepted| accepted).count(), 1);
    assert_eq!(provider.fetches.load(Ordering::Relaxed), 2);

    *provider.current.lock() = None;
    let withdrawn = authenticator.authenticate(&provider.token(1), "other").await;
    assert!(matches!(withdrawn, Err(AuthError::Unavailable(_))), "{withdrawn:?}");
    authenticator.authenticate(&provider.token(2), "other").await.unwrap();
}

#[test]
fn only_one_bearer_header_gives_a_token() {
    let token = |values: &[&str]| {
        let headers = values.iter().map(|value| (AUTHORIZATION, value.parse().unwrap())).collect();
        bearer_token(&headers).ok().map(str::to_owned)
    };
    assert_eq!(token(&["bEARER  abc "]).as_deref(), Some("abc"));
    for values in [&[][..], &["Bearer "], &["Basic abc"], &["Bearer a", "Bearer b"]] {
        assert_eq!(token(values), None, "{values:?}");
    }
}

#[test]
fn keys_come_in_the_clear_only_from_loopback() {
    for url in ["https://id.example/realm", "http://localhost:1", "http://[::1]"] {
        assert!(issuer_url(url).is_ok(), "{url}");
    }
    for url in ["http://id.example", "http://10.0.0.1", "id.example", "file:///keys"] {
        assert!(issuer_url(url).is_err(), "{url}");
    }
}

#[tokio::test]
async fn the_installations_own_token_is_no_outsiders() {
    let (provider, authenticator) = Provider::start().await;
    let x = BASE64.encode(key(9).public_key());
    let own = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": x }] });
    authenticator.trust_own_keys(Arc::new(move || own.to_string().into_bytes()));
    authenticator.authenticate(&provider.token(9), AUDIENCE).await.unwrap();
    let refusal = authenticator.authenticate_outsider(&provider.token(9), AUDIENCE).await;
    assert_eq!(refusal, Err(invalid("it was issued for a delivery")));
    authenticator.authenticate_outsider(&provider.token(1), AUDIENCE).await.unwrap();
}

#[tokio::test]
async fn an_outside_issuer_names_no_account_or_group_of_the_cluster() {
    let account = "system:serviceaccount:shop:checkout";
    let identify = async |prefix, subject| {
        let (provider, authenticator) = Provider::with_prefix(prefix).await;
        let mut claims = provider.claims();
        (claims["sub"], claims["groups"]) = (json!(subject), json!(["system:masters", "ops"]));
        let token = signed(&json!({ "alg": "EdDSA" }), &claims, 1);
        authenticator.authenticate(&token, AUDIENCE).await
    };
    assert_eq!(identify("", "ann").await.unwrap().groups, ["ops"]);
    assert_eq!(identify("far:", account).await.unwrap().subject, format!("far:{account}"));
    for (prefix, subject) in [("", account), ("sys", &account[3..])] {
        let refusal = identify(prefix, subject).await.unwrap_err().to_string();
        assert!(refusal.contains("--oidc-prefix"), "{refusal}");
    }
}
