//! The Secret that a Broker's ConfigMap names. Every Broker shares the installation's connection
//! to Kafka, so the Secret must describe that connection: no other protocol, and no other user.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use switchyard_resources::Reference;

use super::destination::Lookup;
use super::status::{Problem, Verdict};

const PLAINTEXT: &str = "PLAINTEXT";

/// How a client presents itself to Kafka.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaLogin {
    tls: bool,
    /// `None` without SASL.
    user: Option<String>,
}

impl KafkaLogin {
    /// From librdkafka properties, of which the last of a name counts.
    pub fn of_options(options: &[(String, String)]) -> Self {
        let option = |name| options.iter().rfind(|(key, _)| key == name).map(|it| it.1.clone());
        let protocol = option("security.protocol").unwrap_or_else(|| PLAINTEXT.into());
        Self::new(&protocol, option("sasl.username")).unwrap_or_default()
    }

    fn new(protocol: &str, user: Option<String>) -> Option<Self> {
        let (tls, sasl) = match protocol.to_ascii_uppercase().as_str() {
            PLAINTEXT => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => return None,
        };
        Some(Self { tls, user: sasl.then(|| user.unwrap_or_default()) })
    }

    fn of_secret(secret: &Value) -> Option<Self> {
        let field = |key: &str| {
            let plain = secret["stringData"][key].as_str().map(str::to_owned);
            let decoded = || BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok();
            Some(plain.or_else(|| String::from_utf8(decoded()?).ok())?.trim().to_owned())
        };
        Self::new(&field("protocol")?, field("user"))
    }
}

/// No message quotes the Secret, which the Broker's owner may have no right to read.
pub(super) fn check_secret(name: &str, namespace: &str, lookup: &mut Lookup) -> Verdict {
    let reference = Reference {
        api_version: "v1".into(),
        kind: "Secret".into(),
        name: name.into(),
        ..Reference::default()
    };
    let problem = |reason, what| {
        Problem::new(reason, format!("auth.secret.ref.name: Secret {namespace}/{name} {what}"))
    };
    let secret = lookup.referred(&reference, namespace)?;
    let secret = secret.ok_or_else(|| problem("SecretNotFound", "does not exist"))?;
    match KafkaLogin::of_secret(&secret) {
        Some(login) if login == lookup.config.kafka_login => Ok(()),
        Some(_) => Err(problem(
            "UnsupportedAuth",
            "has another protocol or user than the installation; a Broker cannot have its own",
        )),
        None => Err(problem(
            "InvalidSecret",
            "needs a `protocol`: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_matches_by_protocol_and_user() {
        let options = [("security.protocol", "sasl_plaintext"), ("sasl.username", "ann")];
        let ours = KafkaLogin::of_options(&options.map(|(key, value)| (key.into(), value.into())));
        let login = |protocol: &str, user: &str| {
            let [protocol, user] = [protocol, user].map(|it| BASE64_STANDARD.encode(it));
            KafkaLogin::of_secret(&json!({ "data": { "protocol": protocol, "user": user } }))
        };
        assert_eq!(login("SASL_PLAINTEXT", "ann\n").as_ref(), Some(&ours));
        assert_ne!(login("SASL_PLAINTEXT", "bob").as_ref(), Some(&ours));
        assert_ne!(login("SASL_SSL", "ann").as_ref(), Some(&ours));
        assert_eq!(login("PLAINTEXT", "ann"), Some(KafkaLogin::of_options(&[])));
        assert_eq!(login("TLS", "ann"), None);
    }
}
