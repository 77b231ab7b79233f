//! Who sent a request, by its bearer token.

mod cache;
mod discovery;
mod issuer;
mod jwt;
#[cfg(test)]
mod tests;
mod token_file;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use http::HeaderMap;
use http::header::AUTHORIZATION;
use ring::digest::{SHA256, digest};
use url::Url;

use self::cache::Cache;
use self::discovery::Discovery;
pub use self::discovery::issuer_url;
use self::issuer::Issuer;
pub use self::issuer::{FetchKeys, Published};
use self::jwt::{Jwt, Naming, read_keys};
use self::token_file::TokenFile;

const MAX_TOKEN_BYTES: usize = 16 * 1024;

static AS_GIVEN: Naming = Naming { prefix: String::new(), groups_claim: None, names_system: true };

/// Gives the installation's current key set, as JSON.
pub type OwnKeys = Arc<dyn Fn() -> Vec<u8> + Send + Sync>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub subject: String,
    pub groups: Vec<String>,
}

/// The messages repeat nothing of the token, so they may be shown and logged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("a token is required: send the header Authorization: Bearer TOKEN")]
    Missing,
    #[error("the token is refused: {0}")]
    Invalid(String),
    #[error("the token cannot be checked now: {0}")]
    Unavailable(String),
}

fn invalid(cause: impl Into<String>) -> AuthError {
    AuthError::Invalid(cause.into())
}

/// Whose tokens are accepted.
#[derive(Default)]
pub struct Trust {
    pub issuers: Vec<Url>,
    /// PEM certificates to trust for `issuers`, besides the system's.
    pub issuer_ca: Option<String>,
    /// Put before the subjects and groups of `issuers`.
    pub prefix: String,
    pub groups_claim: Option<String>,
    /// The keys of the cluster's service accounts.
    pub cluster: Option<FetchKeys>,
    /// Those are not fetched until a token needs them.
    pub cluster_on_demand: bool,
    pub token_file: Option<PathBuf>,
}

/// The default accepts no token.
#[derive(Clone, Default)]
pub struct Authenticator(Arc<Shared>);

#[derive(Default)]
struct Shared {
    issuers: Vec<Issuer>,
    own_keys: OnceLock<OwnKeys>,
    token_file: Option<TokenFile>,
    has_credentials: bool,
    verified: Cache,
}

impl Authenticator {
    /// Keys are fetched in the background, so an issuer that is down does not stop the process.
    pub fn start(trust: Trust) -> Result<Self, String> {
        let token_file = trust.token_file.map(TokenFile::follow).transpose()?;
        let has_credentials = token_file.is_some() || !trust.issuers.is_empty();
        let cluster = trust
            .cluster
            .map(|fetch| Issuer::follow(None, AS_GIVEN.clone(), fetch, trust.cluster_on_demand));
        let mut issuers = Vec::from_iter(cluster);
        let naming =
            Naming { prefix: trust.prefix, groups_claim: trust.groups_claim, names_system: false };
        for url in trust.issuers {
            let fetch = Discovery::keys_of(url.clone(), trust.issuer_ca.as_deref())?;
            issuers.push(Issuer::follow(Some(url.into()), naming.clone(), fetch, false));
        }
        Ok(Self(Arc::new(Shared { issuers, token_file, has_credentials, ..Shared::default() })))
    }

    /// Whether the operator has named an issuer or a token file.
    pub fn has_credentials(&self) -> bool {
        self.0.has_credentials
    }

    /// Accepts the tokens that this installation signs. They are known by their key alone, since
    /// each node that leads may name the issuer differently. Only the first call counts.
    pub fn trust_own_keys(&self, jwks: OwnKeys) {
        self.0.own_keys.get_or_init(|| jwks);
    }

    /// A static token is good for every audience.
    pub async fn authenticate(
        &self,
        token: &str,
        audience: &str,
    ) -> Result<Arc<Identity>, AuthError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(invalid(format!("it is longer than {MAX_TOKEN_BYTES} bytes")));
        }
        let fingerprint = Fingerprint::of(token);
        let listed = self.0.token_file.as_ref().and_then(|file| file.identity(&fingerprint));
        if let Some(identity) = listed.or_else(|| self.0.verified.get(&fingerprint, audience)) {
            return Ok(identity);
        }
        let jwt = Jwt::parse(token)?;
        // Boxed so that this rare path does not enlarge every request's future.
        let naming = Box::pin(self.check_signature(&jwt)).await?;
        let (identity, time_left) = jwt.identity(audience, naming)?;
        let identity = Arc::new(identity);
        self.0.verified.insert(fingerprint, audience, identity.clone(), time_left);
        Ok(identity)
    }

    /// Refuses the installation's own tokens too, which any tenant's subscriber can come by.
    pub async fn authenticate_outsider(
        &self,
        token: &str,
        audience: &str,
    ) -> Result<Arc<Identity>, AuthError> {
        let identity = self.authenticate(token, audience).await?;
        if Jwt::parse(token).is_ok_and(|jwt| self.is_own(&jwt)) {
            return Err(invalid("it was issued for a delivery"));
        }
        Ok(identity)
    }

    fn is_own(&self, jwt: &Jwt) -> bool {
        let own = self.0.own_keys.get().and_then(|jwks| read_keys(&jwks()).ok());
        own.iter().flatten().any(|key| jwt.is_signed_by(key))
    }

    async fn check_signature(&self, jwt: &Jwt<'_>) -> Result<&Naming, AuthError> {
        if self.is_own(jwt) {
            return Ok(&AS_GIVEN);
        }
        let candidates = Vec::from_iter(self.0.issuers.iter().filter(|it| it.may_be(jwt.issuer())));
        if let Some(issuer) = candidates.iter().find(|issuer| issuer.has_key_for(jwt)) {
            return issuer.verify(jwt);
        }
        let mut refusal = invalid(issuer::UNTRUSTED);
        for issuer in candidates {
            match issuer.refetch().await.and_then(|()| issuer.verify(jwt)) {
                Ok(naming) => return Ok(naming),
                Err(_) if matches!(refusal, AuthError::Unavailable(_)) => {}
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }
}

/// Tokens are held and compared only as hashes, so the time of a lookup tells nothing of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fingerprint([u8; 32]);

impl Fingerprint {
    fn of(token: &str) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(hash)
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str, AuthError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or(AuthError::Missing)?;
    if values.next().is_some() {
        return Err(invalid("the request has several Authorization headers"));
    }
    let parts = value.to_str().ok().and_then(|value| value.trim().split_once(' '));
    match parts {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim_start()),
        _ => Err(AuthError::Missing),
    }
}
