//! Keeping each Trigger and KafkaSource in tokens for the audiences of its destinations.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use switchyard_model::{Change, Issuer, Token, Tokens, Uid, unix_now};
use switchyard_resources::{AuthStatus, Conditions, ObjectMeta, Sender};
use switchyard_runtime::Backoff;
use switchyard_storage::{Result, StorageError};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Reconciler;
use super::minter::{Applicant, Authority, Minter};
use super::status::{Problem, Verdict};
use crate::key::Key;
use crate::signer::Signer;

pub(super) const IDENTITY_CREATED: &str = "OIDCIdentityCreated";
/// How many leaders' keys are published at once.
const MAX_KEYS: usize = 8;

#[derive(Default)]
pub(super) struct Identities {
    pub(super) running: JoinSet<Option<Minted>>,
    /// `None` while authentication is off.
    minter: Option<Arc<Minter>>,
    by_key: HashMap<Key, Upkeep>,
}

struct Upkeep {
    applicant: Applicant,
    has_account: bool,
    trouble: Option<Problem>,
    backoff: Backoff,
    /// Of the minting that is under way or waits for its time. Dropping it ends that.
    round: Option<DropGuard>,
}

pub(super) struct Minted {
    key: Key,
    round: CancellationToken,
    outcome: Verdict<Tokens>,
}

/// What a status says of a sender's identity.
pub(super) struct Identity {
    pub(super) created: Verdict,
    pub(super) auth: Option<AuthStatus>,
}

impl Reconciler {
    /// Publishes this term's key, if it signs, and drops the tokens that nothing would verify.
    pub(super) fn start_minting(&mut self) -> Result<()> {
        let authority = match self.resources.accounts() {
            _ if self.config.authorization.is_none() => None,
            Some(accounts) => Some(Authority::Cluster(accounts)),
            None => {
                let url = self.config.token_issuer();
                let failed = || StorageError::Unavailable("cannot make a signing key".into());
                Some(Authority::Own(Signer::generate(url).ok_or_else(failed)?))
            }
        };
        let (mut issuer, mut tokens_hold) = (None, authority.is_some());
        if let Some(Authority::Own(signer)) = &authority {
            let former = self.table.issuer().filter(|former| former.url == signer.issuer);
            let mut keys = former.map(|former| former.keys.clone()).unwrap_or_default();
            keys.retain(|key| key.needed_until > unix_now());
            tokens_hold = former.is_some() && keys.len() < MAX_KEYS;
            keys.drain(..keys.len().saturating_sub(MAX_KEYS - 1));
            keys.push(signer.public.clone());
            issuer = Some(Arc::new(Issuer { url: signer.issuer.clone(), keys }));
        }
        if self.table.issuer() != issuer.as_ref() {
            self.stage(Change::SetIssuer(issuer));
        }
        let is_routed = |uid: &Uid| {
            self.table.triggers().get(uid).is_some_and(|route| !route.deleted)
                || self.table.kafka_sources().contains_key(uid)
        };
        let stale = self.table.tokens().keys().filter(|uid| !tokens_hold || !is_routed(uid));
        for uid in Vec::from_iter(stale.cloned()) {
            self.drop_tokens(&uid);
        }
        let life = self.config.token_lifetime.as_secs();
        self.identities.minter = authority.map(|it| Arc::new(Minter::new(it, life)));
        Ok(())
    }

    /// Notes which sender, if any, is at `key` now, and forgets the one that was.
    pub(super) fn track_sender(&mut self, key: &Key, uid: Option<&str>) {
        let by_key = &mut self.identities.by_key;
        if by_key.get(key).is_some_and(|it| uid != Some(&it.applicant.uid))
            && let Some(former) = by_key.remove(key)
        {
            self.drop_tokens(&former.applicant.uid);
        }
    }

    pub(super) fn drop_tokens(&mut self, sender: &Uid) {
        if self.table.tokens().contains_key(sender) {
            self.stage(Change::DeleteTokens(sender.clone()));
        }
    }

    /// Sees to it that tokens are on their way or due for renewal. The sender is reconciled again
    /// after each try. `shown` is from its stored status.
    pub(super) fn identify(
        &mut self,
        key: &Key,
        metadata: &ObjectMeta,
        shown: (&Conditions, Option<&AuthStatus>),
        audiences: BTreeSet<String>,
    ) -> Identity {
        let Some(minter) = self.identities.minter.clone() else {
            return Identity { created: Ok(()), auth: None };
        };
        let sender = if key.is_trigger() { Sender::Trigger } else { Sender::KafkaSource };
        let uid: Uid = metadata.uid.as_str().into();
        let owner = self.resources.own_uid(key).unwrap_or_else(|| uid.clone());
        let applicant = Applicant { sender, key: key.clone(), uid, owner, audiences };
        let auth = AuthStatus { service_account_name: Some(applicant.account()) };
        if applicant.audiences.is_empty() {
            self.drop_tokens(&applicant.uid);
        }

        // A new leader does not ask about every account again. A restored status proves nothing.
        let has_account = matches!(minter.authority, Authority::Own(_))
            || (applicant.owner == applicant.uid
                && shown.1 == Some(&auth)
                && shown.0.get(IDENTITY_CREATED).is_some_and(|it| it.is_true()));
        let Identities { running, by_key, .. } = &mut self.identities;
        if by_key.get(key).is_some_and(|upkeep| upkeep.applicant != applicant) {
            by_key.remove(key);
        }
        let upkeep = by_key.entry(key.clone()).or_insert_with(|| {
            let (trouble, backoff, round) = Default::default();
            Upkeep { applicant, has_account, trouble, backoff, round }
        });

        let (now, stored) = (unix_now(), self.table.tokens().get(&upkeep.applicant.uid));
        let usable = |audience| stored?.by_audience.get(audience).filter(|it| it.is_usable(now));
        let held: Option<Vec<&Token>> = upkeep.applicant.audiences.iter().map(usable).collect();
        let held = held.filter(|_| upkeep.has_account);
        let due = held.as_ref().map_or(Some(now), |all| all.iter().map(|it| it.renewal()).min());
        if let Some(due) = due.filter(|_| upkeep.round.is_none()) {
            let delay = match upkeep.trouble {
                Some(_) => upkeep.backoff.fail(),
                None => Duration::from_secs(due.saturating_sub(now)),
            };
            running.spawn(upkeep.next_round(minter, delay));
        }
        let waiting = || Problem::pending("WaitingForIdentity", "its identity is being set up");
        let created = held.map(drop).ok_or_else(|| upkeep.trouble.clone().unwrap_or_else(waiting));
        Identity { created, auth: Some(auth) }
    }

    pub(super) fn take_minted(
        &mut self,
        minted: std::result::Result<Option<Minted>, JoinError>,
    ) -> Result<()> {
        let minted = minted.map_err(|error| StorageError::Unavailable(error.to_string()))?;
        let Some(Minted { key, outcome, .. }) = minted.filter(|it| !it.round.is_cancelled()) else {
            return Ok(());
        };
        let Some(upkeep) = self.identities.by_key.get_mut(&key) else { return Ok(()) };
        upkeep.round = None;
        match outcome {
            Ok(tokens) => {
                (upkeep.has_account, upkeep.trouble) = (true, None);
                upkeep.backoff = Backoff::default();
                self.store_tokens(tokens);
            }
            Err(problem) => {
                if upkeep.trouble.is_none() {
                    let (namespace, error) = (key.namespace(), &problem.message);
                    tracing::warn!(namespace, error, "cannot get tokens for {key}");
                }
                upkeep.trouble = Some(problem);
            }
        }
        self.queue.push(key);
        Ok(())
    }

    fn store_tokens(&mut self, tokens: Tokens) {
        let Some(expires) = tokens.by_audience.values().map(|it| it.expires).max() else { return };
        // This term's key is the last.
        if let Some(mut issuer) = self.table.issuer().map(|issuer| Issuer::clone(issuer))
            && let Some(key) = issuer.keys.last_mut().filter(|key| key.needed_until < expires)
        {
            // With a minute to spare, so that not every token rewrites it.
            key.needed_until = expires + 60;
            self.stage(Change::SetIssuer(Some(Arc::new(issuer))));
        }
        self.stage(Change::PutTokens(Arc::new(tokens)));
    }
}

impl Upkeep {
    fn next_round(
        &mut self,
        minter: Arc<Minter>,
        delay: Duration,
    ) -> impl Future<Output = Option<Minted>> + use<> {
        let (round, applicant) = (CancellationToken::new(), self.applicant.clone());
        self.round = Some(round.clone().drop_guard());
        async move {
            round.run_until_cancelled(sleep(delay)).await?;
            // Boxed, since most rounds spend their time asleep.
            let outcome = round.run_until_cancelled(Box::pin(minter.mint(&applicant))).await?;
            Some(Minted { key: applicant.key, round, outcome })
        }
    }
}
