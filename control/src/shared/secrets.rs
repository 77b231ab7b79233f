//! Reading Secrets. No message quotes a value, which the owner of the object that names the Secret
//! may have no right to read.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::runtime::{Lookup, Problem, Verdict, core_reference};

pub(crate) const NOT_FOUND: &str = "SecretNotFound";
pub(crate) const INVALID: &str = "InvalidSecret";

pub(crate) type Data = BTreeMap<String, Vec<u8>>;

pub(crate) fn data_of(name: &str, namespace: &str, lookup: &Lookup) -> Verdict<Option<Data>> {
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

pub(crate) fn not_found(path: &str, name: &str, namespace: &str) -> Problem {
    Problem::new(NOT_FOUND, format!("{path}: Secret {namespace}/{name} does not exist"))
}

pub(crate) fn invalid(name: &str, namespace: &str, why: &str) -> Problem {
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
