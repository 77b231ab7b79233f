//! Signing a standalone installation's tokens. Each leader makes its own key and keeps it in
//! memory, so there is no private key to store, share or rotate.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::json;
use switchyard_model::{PublicKey, Seconds, Token, unix_now};

pub(crate) struct Signer {
    pub(crate) issuer: String,
    pub(crate) public: PublicKey,
    private: EncodingKey,
}

impl Signer {
    /// `None` if the system gives no random numbers.
    pub(crate) fn generate(issuer: String) -> Option<Self> {
        let (curve, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let private = EcdsaKeyPair::generate_pkcs8(curve, &random).ok()?;
        let pair = EcdsaKeyPair::from_pkcs8(curve, private.as_ref(), &random).ok()?;
        // A byte that names the form, then the two coordinates.
        let (x, y) = pair.public_key().as_ref().get(1..)?.split_at_checked(32)?;
        let [x, y] = [x, y].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
        let public = PublicKey { id: uuid::Uuid::new_v4().to_string(), x, y, needed_until: 0 };
        Some(Self { issuer, public, private: EncodingKey::from_ec_der(private.as_ref()) })
    }

    pub(crate) fn sign(
        &self,
        subject: &str,
        audience: &str,
        life: Seconds,
    ) -> Result<Token, String> {
        let issued = unix_now();
        let expires = issued + life;
        let header = Header { kid: Some(self.public.id.clone()), ..Header::new(Algorithm::ES256) };
        let claims = json!({
            "iss": self.issuer, "sub": subject, "aud": [audience], "iat": issued, "exp": expires,
        });
        let value = jsonwebtoken::encode(&header, &claims, &self.private);
        Ok(Token { value: value.map_err(|error| error.to_string())?, issued, expires })
    }
}
