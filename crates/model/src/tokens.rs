//! The tokens that senders present, and the keys that verify those the installation signed. The
//! leader renews them, so no other process needs a key or the right to ask for a token. They are
//! stored in revisions, as JSON: add fields with defaults, and never rename one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Seconds, Uid, unix_now};

/// A token this close to its end may be over by the subscriber's clock.
const LAST_SECONDS: u64 = 30;

/// Those of one Trigger or KafkaSource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub sender: Uid,
    pub by_audience: BTreeMap<String, Token>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub value: String,
    pub issued: Seconds,
    pub expires: Seconds,
}

impl Token {
    /// Half its life is left to ride out an outage of whatever renews it.
    pub fn renewal(&self) -> Seconds {
        self.issued.midpoint(self.expires)
    }

    pub fn is_usable(&self, now: Seconds) -> bool {
        let life = self.expires.saturating_sub(self.issued);
        now + LAST_SECONDS.min(life / 4) < self.expires
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("expires", &self.expires).finish_non_exhaustive()
    }
}

impl Tokens {
    /// The `Authorization` header with which their sender may now post to `audience`.
    pub fn authorization(&self, audience: &str) -> Option<String> {
        let token = self.by_audience.get(audience)?;
        token.is_usable(unix_now()).then(|| format!("Bearer {}", token.value))
    }
}

/// A standalone installation as an OpenID issuer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issuer {
    /// With no slash at its end.
    pub url: String,
    pub keys: Vec<PublicKey>,
}

/// A point on P-256, its coordinates in base64url.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey {
    pub id: String,
    pub x: String,
    pub y: String,
    /// By then all that it has signed has expired.
    pub needed_until: Seconds,
}

impl Issuer {
    const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
    const KEYS_PATH: &str = "/.well-known/jwks.json";

    /// The JSON that is served at `path`, if any.
    pub fn document(&self, path: &str) -> Option<String> {
        match path {
            Self::DISCOVERY_PATH => Some(self.discovery().to_string()),
            Self::KEYS_PATH => Some(self.key_set()),
            _ => None,
        }
    }

    pub fn key_set(&self) -> String {
        let keys = self.keys.iter().map(|PublicKey { id, x, y, .. }| {
            json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": id, "x": x, "y": y})
        });
        json!({"keys": Vec::from_iter(keys)}).to_string()
    }

    fn discovery(&self) -> Value {
        json!({
            "issuer": self.url,
            "jwks_uri": format!("{}{}", self.url, Self::KEYS_PATH),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_halfway_and_not_sent_in_its_last_seconds() {
        let token = Token { value: "private".into(), issued: 1000, expires: 4600 };
        assert_eq!(token.renewal(), 2800);
        assert!(token.is_usable(4569) && !token.is_usable(4570));
        assert!(!format!("{token:?}").contains("private"));
    }
}
