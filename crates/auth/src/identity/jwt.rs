//! Signed tokens, and the keys that check them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::{AuthError, Identity, invalid};

/// How far an issuer's clock may be from ours, in seconds.
const CLOCK_SKEW: f64 = 30.0;
const MAX_SUBJECT_BYTES: usize = 512;
const MAX_KEYS: usize = 64;
/// Kubernetes keeps these names for itself.
const SYSTEM_PREFIX: &str = "system:";

/// Public-key algorithms only: with HMAC, a published key would be enough to sign.
const RSA: &[Algorithm] = {
    use Algorithm::{PS256, PS384, PS512, RS256, RS384, RS512};
    &[RS256, RS384, RS512, PS256, PS384, PS512]
};
const OTHERS: &[Algorithm] = &[Algorithm::ES256, Algorithm::ES384, Algorithm::EdDSA];

/// How an issuer's claims become an identity.
#[derive(Clone)]
pub(super) struct Naming {
    pub(super) prefix: String,
    pub(super) groups_claim: Option<String>,
    /// Whether it may name service accounts, and Kubernetes' other users and groups.
    pub(super) names_system: bool,
}

pub(super) struct Key {
    id: Option<String>,
    algorithms: &'static [Algorithm],
    stated_algorithm: Option<Algorithm>,
    public: DecodingKey,
}

/// Leaves out the keys that are not for signatures, or of a kind unknown to us.
pub(super) fn read_keys(jwks: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(jwks).map_err(|_| "its key set is not JSON")?;
    let keys = set["keys"].as_array().ok_or("its key set has no list of keys")?;
    Ok(keys.iter().filter_map(Key::read).take(MAX_KEYS).collect())
}

impl Key {
    fn read(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        if text("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let point = || DecodingKey::from_ec_components(text("x")?, text("y")?).ok();
        let (algorithms, public): (&[_], _) = match (text("kty")?, text("crv")) {
            ("RSA", _) => (RSA, DecodingKey::from_rsa_components(text("n")?, text("e")?).ok()?),
            ("EC", Some("P-256")) => (&[Algorithm::ES256], point()?),
            ("EC", Some("P-384")) => (&[Algorithm::ES384], point()?),
            ("OKP", Some("Ed25519")) => {
                (&[Algorithm::EdDSA], DecodingKey::from_ed_components(text("x")?).ok()?)
            }
            _ => return None,
        };
        let stated_algorithm = text("alg").map(str::parse).transpose().ok()?;
        Some(Self { id: text("kid").map(str::to_owned), algorithms, stated_algorithm, public })
    }
}

/// A token as its sender wrote it. Nothing in it is true until its signature is checked.
pub(super) struct Jwt<'a> {
    signed: &'a str,
    signature: &'a str,
    algorithm: Algorithm,
    key_id: Option<String>,
    claims: Value,
}

impl<'a> Jwt<'a> {
    pub(super) fn parse(token: &'a str) -> Result<Self, AuthError> {
        let read = |part: &str| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
            serde_json::from_slice(&json).ok().filter(Value::is_object)
        };
        let parts = token.rsplit_once('.').and_then(|(signed, signature)| {
            let (header, claims) = signed.split_once('.')?;
            Some((signed, signature, read(header)?, read(claims)?))
        });
        let (signed, signature, header, claims) =
            parts.ok_or_else(|| invalid("it is neither a known static token nor a JWT"))?;
        let algorithm = header["alg"].as_str().and_then(|name| name.parse().ok());
        let algorithm = algorithm.filter(|it| RSA.contains(it) || OTHERS.contains(it));
        let algorithm = algorithm
            .ok_or_else(|| invalid("its algorithm is not one of RS*, PS*, ES256, ES384, EdDSA"))?;
        if header.get("crit").is_some() {
            return Err(invalid("it has critical header extensions"));
        }
        let key_id = header["kid"].as_str().map(str::to_owned);
        Ok(Self { signed, signature, algorithm, key_id, claims })
    }

    pub(super) fn issuer(&self) -> &str {
        self.claims["iss"].as_str().unwrap_or_default()
    }

    pub(super) fn may_be_signed_by(&self, key: &Key) -> bool {
        (self.key_id.is_none() || key.id.is_none() || self.key_id == key.id)
            && key.algorithms.contains(&self.algorithm)
            && key.stated_algorithm.is_none_or(|stated| stated == self.algorithm)
    }

    pub(super) fn is_signed_by(&self, key: &Key) -> bool {
        let (signature, message) = (self.signature, self.signed.as_bytes());
        self.may_be_signed_by(key)
            && jsonwebtoken::crypto::verify(signature, message, &key.public, self.algorithm)
                .unwrap_or(false)
    }

    /// Whom the claims name, and for how much longer.
    pub(super) fn identity(
        &self,
        audience: &str,
        naming: &Naming,
    ) -> Result<(Identity, Duration), AuthError> {
        let time_left = self.time_left()?;
        if !strings(&self.claims["aud"]).any(|given| given == audience) {
            return Err(invalid(format!("it is not for the audience {audience}")));
        }
        let subject = self.claims["sub"].as_str().filter(|subject| is_subject(subject));
        let subject = subject.ok_or_else(|| invalid("it has no usable sub claim"))?;
        let named = |name: &str| format!("{}{name}", naming.prefix);
        let may_name = |name: &String| naming.names_system || !name.starts_with(SYSTEM_PREFIX);
        let subject = Some(named(subject)).filter(may_name).ok_or_else(|| {
            invalid(format!(
                "only the cluster may name a subject that starts with `{SYSTEM_PREFIX}`; give \
                 other issuers an --oidc-prefix"
            ))
        })?;
        let groups = naming.groups_claim.iter().flat_map(|claim| strings(&self.claims[claim]));
        Ok((Identity { subject, groups: groups.map(named).filter(may_name).collect() }, time_left))
    }

    fn time_left(&self) -> Result<Duration, AuthError> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let expiry = self.claims["exp"].as_f64().ok_or_else(|| invalid("it has no exp claim"))?;
        let has_begun = |start: &Value| start.as_f64().is_some_and(|it| it <= now + CLOCK_SKEW);
        if !self.claims.get("nbf").is_none_or(has_begun) {
            return Err(invalid("it is not valid yet"));
        }
        match expiry + CLOCK_SKEW - now {
            left if left > 0.0 => Ok(Duration::try_from_secs_f64(left).unwrap_or(Duration::MAX)),
            _ => Err(invalid("it has expired")),
        }
    }
}

/// A subject becomes an event's attribute, and so a header.
pub(super) fn is_subject(text: &str) -> bool {
    (1..=MAX_SUBJECT_BYTES).contains(&text.len())
        && text.trim() == text
        && !text.contains(char::is_control)
}

/// A claim that is one string or a list of them.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice)
        .iter()
        .flat_map(Value::as_str)
}
