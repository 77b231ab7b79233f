//! Keeping each sender in tokens for the audiences of its destinations.

mod minter;
mod signer;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::task;
use std::time::Duration;

use futures_util::FutureExt;
use switchyard_model::{Change, Issuer, Token, Tokens, Uid, unix_now};
use switchyard_resources::{AuthStatus, Conditions, ObjectMeta};
use switchyard_runtime::Backoff;
use switchyard_storage::{Result, StorageError};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::minter::{Authority, Minter};
use self::signer::Signer;
use super::quotas::{Ceiling, check_route_bytes};
use crate::key::Key;
use crate::runtime::{Jobs, Problem, Runtime, Sender, Verdict};

pub(crate) const IDENTITY_CREATED: &str = "OIDCIdentityCreated";
/// How many leaders' keys are published at once.
const MAX_KEYS: usize = 8;

pub(crate) struct Identities {
    jobs: Jobs<Option<Minted>>,
    /// `None` while authentication is off.
    minter: Option<Arc<Minter>>,
    by_key: HashMap<Key, Renewal>,
}

struct Renewal {
    sender: Sender,
    has_account: bool,
    /// Tokens wait here until their sender has a route, so that others take no room.
    minted: Option<Arc<Tokens>>,
    trouble: Option<Problem>,
    backoff: Backoff,
    /// Of the minting that is under way or waits for its time. Dropping it ends that.
    round: Option<DropGuard>,
}

struct Minted {
    key: Key,
    round: CancellationToken,
    outcome: Verdict<Tokens>,
}

/// What a status says of a sender's identity.
pub(crate) struct Identity {
    pub(crate) created: Verdict,
    pub(crate) auth: Option<AuthStatus>,
}

impl Identities {
    /// Publishes this term's key, if it signs, and drops the tokens that nothing would verify.
    pub(crate) fn start(runtime: &mut Runtime, routed: &HashSet<Uid>) -> Result<Self> {
        let authority = match runtime.store().accounts() {
            _ if runtime.config.authorization.is_none() => None,
            Some(accounts) => Some(Authority::Cluster(accounts)),
            None => {
                let url = runtime.config.token_issuer();
                let failed = || StorageError::Unavailable("cannot make a signing key".into());
                Some(Authority::Own(Signer::generate(url).ok_or_else(failed)?))
            }
        };
        let (mut issuer, mut tokens_hold) = (None, authority.is_some());
        if let Some(Authority::Own(signer)) = &authority {
            let former = runtime.table.issuer().filter(|former| former.url == signer.issuer);
            let mut keys = former.map(|former| former.keys.clone()).unwrap_or_default();
            keys.retain(|key| key.needed_until > unix_now());
            tokens_hold = former.is_some() && keys.len() < MAX_KEYS;
            keys.drain(..keys.len().saturating_sub(MAX_KEYS - 1));
            keys.push(signer.public.clone());
            issuer = Some(Arc::new(Issuer { url: signer.issuer.clone(), keys }));
        }
        if runtime.table.issuer() != issuer.as_ref() {
            runtime.stage(Change::SetIssuer(issuer));
        }
        let stale =
            runtime.table.tokens().keys().filter(|uid| !tokens_hold || !routed.contains(*uid));
        for uid in Vec::from_iter(stale.cloned()) {
            drop_tokens(runtime, &uid);
        }
        let life = runtime.config.token_lifetime.as_secs();
        let minter = authority.map(|it| Arc::new(Minter::new(it, life)));
        Ok(Self { jobs: Jobs::default(), minter, by_key: HashMap::new() })
    }

    /// Forgets the sender that was at `key`, unless `present` is its UID.
    pub(crate) fn track(&mut self, runtime: &mut Runtime, key: &Key, present: Option<&Uid>) {
        if self.by_key.get(key).is_some_and(|it| present != Some(&it.sender.uid))
            && let Some(former) = self.by_key.remove(key)
        {
            drop_tokens(runtime, &former.sender.uid);
        }
    }

    /// Sees to it that tokens are on their way or due for renewal. The sender is reconciled again
    /// after each try. `shown` is from its stored status.
    pub(crate) fn identify(
        &mut self,
        runtime: &mut Runtime,
        key: &Key,
        metadata: &ObjectMeta,
        shown: (&Conditions, Option<&AuthStatus>),
        audiences: BTreeSet<String>,
    ) -> Identity {
        let Some((minter, kind)) = self.minter.clone().zip(key.kind()) else {
            return Identity { created: Ok(()), auth: None };
        };
        let uid: Uid = metadata.uid.as_str().into();
        let owner = runtime.own_uid(key).unwrap_or_else(|| uid.clone());
        let sender = Sender { kind, key: key.clone(), uid, owner, audiences };
        let auth = AuthStatus { service_account_name: Some(sender.account()) };
        if sender.audiences.is_empty() {
            drop_tokens(runtime, &sender.uid);
        }

        // A new leader does not ask about every account again. A restored status proves nothing.
        let has_account = matches!(minter.authority, Authority::Own(_))
            || (sender.owner == sender.uid
                && shown.1 == Some(&auth)
                && shown.0.get(IDENTITY_CREATED).is_some_and(|it| it.is_true()));
        let Self { jobs, by_key, .. } = self;
        if by_key.get(key).is_some_and(|renewal| renewal.sender != sender) {
            by_key.remove(key);
        }
        let renewal = by_key.entry(key.clone()).or_insert_with(|| {
            let (minted, trouble, backoff, round) = Default::default();
            Renewal { sender, has_account, minted, trouble, backoff, round }
        });

        renewal.store_minted(runtime);
        let now = unix_now();
        let minted = renewal.minted.clone();
        let stored = minted.as_ref().or(runtime.table.tokens().get(&renewal.sender.uid));
        let usable = |audience| stored?.by_audience.get(audience).filter(|it| it.is_usable(now));
        let held: Option<Vec<&Token>> = renewal.sender.audiences.iter().map(usable).collect();
        let held = held.filter(|_| renewal.has_account);
        let due = held.as_ref().map_or(Some(now), |all| all.iter().map(|it| it.renewal()).min());
        if let Some(due) = due.filter(|_| renewal.round.is_none()) {
            let delay = match renewal.trouble {
                Some(_) => renewal.backoff.fail(),
                None => Duration::from_secs(due.saturating_sub(now)),
            };
            jobs.spawn(renewal.next_round(minter, delay).map(Ok));
        }
        let waiting = || Problem::pending("WaitingForIdentity", "its identity is being set up");
        let created = held.map(drop).ok_or_else(|| renewal.trouble.clone().unwrap_or_else(waiting));
        Identity { created, auth: Some(auth) }
    }

    /// Call it when the sender may have got its first route.
    pub(crate) fn store_minted(&mut self, runtime: &mut Runtime, key: &Key) {
        let Some(renewal) = self.by_key.get_mut(key).filter(|it| it.minted.is_some()) else {
            return;
        };
        renewal.store_minted(runtime);
        if renewal.minted.is_none() && renewal.round.is_none() {
            runtime.queue.push(key.clone());
        }
    }

    pub(crate) fn poll(&mut self, runtime: &mut Runtime, task: &mut task::Context) -> Result<bool> {
        let Some(minted) = self.jobs.poll(task)? else { return Ok(false) };
        let Some(Minted { key, outcome, .. }) = minted.filter(|it| !it.round.is_cancelled()) else {
            return Ok(true);
        };
        let Some(renewal) = self.by_key.get_mut(&key) else { return Ok(true) };
        renewal.round = None;
        match outcome {
            Ok(tokens) => {
                (renewal.has_account, renewal.trouble) = (true, None);
                renewal.minted = (!tokens.by_audience.is_empty()).then(|| Arc::new(tokens));
                renewal.store_minted(runtime);
                if renewal.trouble.is_none() {
                    renewal.backoff = Backoff::default();
                }
            }
            Err(problem) => {
                if renewal.trouble.is_none() {
                    let (namespace, error) = (key.namespace(), &problem.message);
                    tracing::warn!(namespace, error, "cannot get tokens for {key}");
                }
                renewal.trouble = Some(problem);
            }
        }
        runtime.queue.push(key);
        Ok(true)
    }
}

pub(crate) fn drop_tokens(runtime: &mut Runtime, sender: &Uid) {
    if runtime.table.tokens().contains_key(sender) {
        runtime.stage(Change::DeleteTokens(sender.clone()));
    }
}

fn store_tokens(runtime: &mut Runtime, tokens: Arc<Tokens>) {
    let Some(expires) = tokens.by_audience.values().map(|it| it.expires).max() else { return };
    // This term's key is the last.
    if let Some(mut issuer) = runtime.table.issuer().map(|issuer| Issuer::clone(issuer))
        && let Some(key) = issuer.keys.last_mut().filter(|key| key.needed_until < expires)
    {
        // With a minute to spare, so that not every token rewrites it.
        key.needed_until = expires + 60;
        runtime.stage(Change::SetIssuer(Some(Arc::new(issuer))));
    }
    runtime.stage(Change::PutTokens(tokens));
}

impl Renewal {
    fn store_minted(&mut self, runtime: &mut Runtime) {
        let Some(tokens) = self.minted.take_if(|it| runtime.usage().has_route(&it.sender)) else {
            return;
        };
        let (namespace, change) = (self.sender.key.namespace(), Change::PutTokens(tokens.clone()));
        match check_route_bytes(runtime, namespace, &change, Ceiling::TwiceTheBudget) {
            Ok(()) => store_tokens(runtime, tokens),
            Err(problem) => (self.trouble, self.round) = (Some(problem), None),
        }
    }

    fn next_round(
        &mut self,
        minter: Arc<Minter>,
        delay: Duration,
    ) -> impl Future<Output = Option<Minted>> + use<> {
        let (round, sender) = (CancellationToken::new(), self.sender.clone());
        self.round = Some(round.clone().drop_guard());
        async move {
            round.run_until_cancelled(sleep(delay)).await?;
            // Boxed, since most rounds spend their time asleep.
            let outcome = round.run_until_cancelled(Box::pin(minter.mint(&sender))).await?;
            Some(Minted { key: sender.key, round, outcome })
        }
    }
}
