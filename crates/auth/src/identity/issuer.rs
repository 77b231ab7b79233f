//! One issuer's keys, kept current.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use switchyard_runtime::Throttle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::jwt::{Jwt, Key, Naming, read_keys};
use super::{AuthError, invalid};

pub(super) const UNTRUSTED: &str = "its issuer is not trusted";

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between two fetches, however many unknown keys senders name.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_secs(300);
const REFRESH_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// What an issuer says of itself.
pub struct Published {
    /// The `iss` claim of its tokens.
    pub issuer: String,
    pub jwks: Vec<u8>,
}

pub type FetchKeys =
    Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Published, String>> + Send>> + Send + Sync>;

pub(super) struct Issuer {
    /// `None` for the cluster, which has to be asked.
    name: Option<String>,
    naming: Naming,
    known: watch::Receiver<Known>,
    wanted: Arc<Notify>,
    _fetching: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Known {
    /// The last that were fetched. They stay while the issuer is down.
    keys: Option<Arc<KeySet>>,
    last_fetch_failed: bool,
}

struct KeySet {
    issuer: String,
    keys: Vec<Key>,
}

impl Issuer {
    pub(super) fn follow(
        name: Option<String>,
        naming: Naming,
        fetch: FetchKeys,
        on_demand: bool,
    ) -> Self {
        let (publish, known) = watch::channel(Known::default());
        let wanted = Arc::new(Notify::new());
        let label = name.clone().unwrap_or_else(|| "the Kubernetes API".into());
        let asked = wanted.clone();
        let fetching = tokio::spawn(async move {
            if on_demand {
                asked.notified().await;
            }
            keep_current(label, fetch, publish, asked).await;
        });
        Self { name, naming, known, wanted, _fetching: AbortOnDropHandle::new(fetching) }
    }

    pub(super) fn may_be(&self, issuer: &str) -> bool {
        match (self.keys(), &self.name) {
            (Some(set), _) => set.issuer == issuer,
            (None, Some(name)) => is_same_issuer(name, issuer),
            (None, None) => true,
        }
    }

    pub(super) fn has_key_for(&self, jwt: &Jwt) -> bool {
        self.keys().is_some_and(|set| set.keys.iter().any(|key| jwt.may_be_signed_by(key)))
    }

    /// Waits for the next fetch, which all who wait share.
    pub(super) async fn refetch(&self) -> Result<(), AuthError> {
        let mut known = self.known.clone();
        known.mark_unchanged();
        self.wanted.notify_one();
        if known.changed().await.is_err() || known.borrow().last_fetch_failed {
            return Err(AuthError::Unavailable("its issuer's keys cannot be fetched".into()));
        }
        Ok(())
    }

    pub(super) fn verify(&self, jwt: &Jwt) -> Result<&Naming, AuthError> {
        let set = self.keys().filter(|set| set.issuer == jwt.issuer());
        match set.ok_or_else(|| invalid(UNTRUSTED))?.keys.iter().any(|key| jwt.is_signed_by(key)) {
            true => Ok(&self.naming),
            false => Err(invalid("none of its issuer's keys has signed it")),
        }
    }

    fn keys(&self) -> Option<Arc<KeySet>> {
        self.known.borrow().keys.clone()
    }
}

/// People add and drop the last slash of a URL.
pub(super) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

async fn keep_current(
    issuer: String,
    fetch: FetchKeys,
    publish: watch::Sender<Known>,
    wanted: Arc<Notify>,
) {
    let warnings = Throttle::new();
    loop {
        let fetched = timeout(FETCH_TIMEOUT, fetch()).await;
        let fetched = fetched.unwrap_or_else(|_| Err(format!("no answer in {FETCH_TIMEOUT:?}")));
        let set =
            fetched.and_then(|it| Ok(KeySet { keys: read_keys(&it.jwks)?, issuer: it.issuer }));
        let next = match set {
            Ok(set) => {
                publish.send_replace(Known { keys: Some(set.into()), last_fetch_failed: false });
                REFRESH
            }
            Err(error) => {
                if warnings.allows() {
                    tracing::warn!(issuer, error, "cannot fetch the keys of a token issuer");
                }
                publish.send_modify(|known| known.last_fetch_failed = true);
                REFRESH_AFTER_FAILURE
            }
        };
        sleep(FETCH_PAUSE).await;
        timeout(next, wanted.notified()).await.ok();
    }
}
