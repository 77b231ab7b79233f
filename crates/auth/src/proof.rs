//! Proving to our own processes that we wrote something, with a key that they share.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::sealing::random;

type Secret = [u8; 32];

/// The serialized form is the key itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Secret", into = "Secret")]
pub struct ProofKey {
    secret: Secret,
    prepared: hmac::Key,
}

impl ProofKey {
    /// `None` if the system gives no random bytes.
    pub fn generate() -> Option<Self> {
        random().ok().map(Self::from)
    }

    pub fn prove(&self, message: &[u8]) -> String {
        BASE64.encode(hmac::sign(&self.prepared, message))
    }

    pub fn verifies(&self, message: &[u8], proof: &[u8]) -> bool {
        BASE64.decode(proof).is_ok_and(|tag| hmac::verify(&self.prepared, message, &tag).is_ok())
    }
}

impl From<Secret> for ProofKey {
    fn from(secret: Secret) -> Self {
        Self { secret, prepared: hmac::Key::new(hmac::HMAC_SHA256, &secret) }
    }
}

impl From<ProofKey> for Secret {
    fn from(key: ProofKey) -> Self {
        key.secret
    }
}

impl PartialEq for ProofKey {
    fn eq(&self, other: &Self) -> bool {
        self.secret == other.secret
    }
}

impl Eq for ProofKey {}

impl fmt::Debug for ProofKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ProofKey")
    }
}
