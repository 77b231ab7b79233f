//! Getting a sender's account and tokens, beside the loop.

use std::collections::{BTreeMap, BTreeSet};

use switchyard_model::{Seconds, Tokens, Uid};
use switchyard_resources::Sender;
use tokio::sync::Semaphore;

use super::audience::reserved;
use super::status::{Problem, Verdict};
use crate::key::Key;
use crate::kubernetes::Accounts;
use crate::signer::Signer;

/// How many senders are served at once.
const MAX_MINTINGS: usize = 8;

/// A sender, and what it needs tokens for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Applicant {
    pub(crate) sender: Sender,
    pub(crate) key: Key,
    pub(super) uid: Uid,
    /// What its account's owner reference holds. After a restore that is not `uid`.
    pub(crate) owner: Uid,
    pub(super) audiences: BTreeSet<String>,
}

impl Applicant {
    pub(crate) fn account(&self) -> String {
        self.sender.account(self.key.name())
    }
}

pub(super) enum Authority {
    Own(Signer),
    Cluster(Accounts),
}

pub(super) struct Minter {
    pub(super) authority: Authority,
    life: Seconds,
    turns: Semaphore,
}

impl Minter {
    pub(super) fn new(authority: Authority, life: Seconds) -> Self {
        Self { authority, life, turns: Semaphore::new(MAX_MINTINGS) }
    }

    pub(super) async fn mint(&self, applicant: &Applicant) -> Verdict<Tokens> {
        let _turn = self.turns.acquire().await;
        if let Authority::Cluster(accounts) = &self.authority {
            let ensured = accounts.ensure(applicant).await;
            ensured.map_err(|why| Problem::new("ServiceAccountUnavailable", why))?;
        }
        let Applicant { sender, key, uid, audiences, .. } = applicant;
        let mut by_audience = BTreeMap::new();
        let unavailable = |why: String| Problem::new("TokenUnavailable", why);
        for audience in audiences {
            let token = match &self.authority {
                Authority::Cluster(accounts) => {
                    if accounts.is_reserved(applicant, audience).await.map_err(unavailable)? {
                        return Err(reserved(audience));
                    }
                    accounts.token(applicant, audience, self.life).await
                }
                Authority::Own(signer) => {
                    signer.sign(&sender.subject(key.namespace(), key.name()), audience, self.life)
                }
            };
            by_audience.insert(audience.clone(), token.map_err(unavailable)?);
        }
        Ok(Tokens { sender: uid.clone(), by_audience })
    }
}
