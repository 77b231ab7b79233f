//! Reading Kafka credentials from Secrets. No message quotes a value, which the owner of the
//! object that names the Secret may have no right to read.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use switchyard_model::Credentials;
use switchyard_resources::{Net, SecretKeyRef};

use super::destination::{Lookup, core_reference};
use super::status::{Problem, Verdict};

pub(super) const NOT_FOUND: &str = "SecretNotFound";
pub(super) const INVALID: &str = "InvalidSecret";

type Data = BTreeMap<String, Vec<u8>>;

/// The key of a whole Secret that each value of a source's `net` stands for.
const NET_KEYS: [(&str, &str); 9] = [
    ("sasl.user", "user"),
    ("sasl.password", "password"),
    ("sasl.type", "sasl.mechanism"),
    ("sasl.tokenProvider", "tokenProvider"),
    ("sasl.roleARN", "roleARN"),
    ("sasl.awsRegion", "awsRegion"),
    ("tls.cert", "user.crt"),
    ("tls.key", "user.key"),
    ("tls.caCert", "ca.crt"),
];

pub(super) fn read(name: &str, namespace: &str, lookup: &mut Lookup) -> Verdict<Credentials> {
    let data = data_of(name, namespace, lookup)?;
    let data = data.ok_or_else(|| not_found("auth.secret.ref.name", name, namespace))?;
    Credentials::of_secret(&data).map_err(|why| invalid(name, namespace, &why))
}

pub(super) fn of_net(net: &Net, namespace: &str, lookup: &mut Lookup) -> Verdict<Credentials> {
    let mut gathered = Data::new();
    for (field, SecretKeyRef { name, key, optional }) in net.references() {
        let path = format!("spec.net.{field}");
        let value = data_of(name, namespace, lookup)?.map(|mut data| data.remove(key));
        let value = match value {
            Some(Some(value)) if !value.is_empty() => value,
            _ if *optional => continue,
            Some(_) => return Err(invalid(name, namespace, &format!("no key {key} for {path}"))),
            None => return Err(not_found(&path, name, namespace)),
        };
        let known = NET_KEYS.iter().find(|(known, _)| *known == field);
        gathered.extend(known.map(|(_, key)| ((*key).to_owned(), value)));
    }
    let protocol = match (net.sasl.enable, net.tls.enable) {
        (false, false) => "PLAINTEXT",
        (false, true) => "SSL",
        (true, false) => "SASL_PLAINTEXT",
        (true, true) => "SASL_SSL",
    };
    gathered.insert("protocol".into(), protocol.into());
    if !gathered.contains_key("user.crt") && !gathered.contains_key("user.key") {
        gathered.insert("user.skip".into(), "true".into());
    }
    Credentials::of_secret(&gathered)
        .map_err(|why| Problem::new(INVALID, format!("spec.net: {why}")))
}

pub(super) fn data_of(name: &str, namespace: &str, lookup: &mut Lookup) -> Verdict<Option<Data>> {
    let secret = lookup.referred(&core_reference("Secret", None, name), namespace)?;
    secret.map(|secret| decoded(&secret).map_err(|why| invalid(name, namespace, &why))).transpose()
}

/// The standalone store keeps `stringData` as it was given. As in Kubernetes, it wins.
fn decoded(secret: &Value) -> Result<Data, String> {
    let entries = |field: &'static str| secret[field].as_object().into_iter().flatten();
    let mut data = Data::new();
    for (key, value) in entries("data") {
        let value = value.as_str().and_then(|text| BASE64_STANDARD.decode(text.trim()).ok());
        data.insert(key.clone(), value.ok_or_else(|| format!("data.{key} is not base64"))?);
    }
    for (key, value) in entries("stringData") {
        let value = value.as_str().ok_or_else(|| format!("stringData.{key} is not a string"))?;
        data.insert(key.clone(), value.into());
    }
    Ok(data)
}

pub(super) fn not_found(path: &str, name: &str, namespace: &str) -> Problem {
    Problem::new(NOT_FOUND, format!("{path}: Secret {namespace}/{name} does not exist"))
}

pub(super) fn invalid(name: &str, namespace: &str, why: &str) -> Problem {
    Problem::new(INVALID, format!("Secret {namespace}/{name}: {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_values_win_and_a_malformed_one_is_not_quoted() {
        let secret = json!({"data": {"a": "b25l", "b": "b25l"}, "stringData": {"b": "two"}});
        let expected = Data::from([("a".into(), "one".into()), ("b".into(), "two".into())]);
        assert_eq!(decoded(&secret), Ok(expected));
        let malformed = json!({"data": {"password": "not base64!"}});
        assert_eq!(decoded(&malformed), Err("data.password is not base64".into()));
    }
}
