//! What all the deliveries of one process share.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use switchyard_auth::address::AddressPolicy;
use switchyard_auth::signature::Signer;
use switchyard_event::http::HeaderEncoding;
use switchyard_intake::Intake;
use switchyard_model::shared::Digest;
use switchyard_revisions::Routes;
use switchyard_storage::Storage;

use crate::budget::Budget;
use crate::clock::Clock;
use crate::http::Clients;
use crate::registry::Registry;
use crate::reply_permits::ReplyPermits;
use crate::source_logs::SourceLogs;

pub struct Services {
    pub storage: Arc<dyn Storage>,
    pub routes: Routes,
    pub intake: Intake,
    pub budget: Arc<Budget>,
    pub clock: Clock,
    pub source_logs: SourceLogs,
    pub(crate) header_encoding: HeaderEncoding,
    pub(crate) clients: Clients,
    /// By their keys.
    pub(crate) signers: Registry<Digest, Option<Signer>>,
    pub(crate) large_replies: ReplyPermits,
}

impl Services {
    /// `memory_budget` is the bytes that all Triggers and sources together may hold.
    pub fn new(
        storage: Arc<dyn Storage>,
        routes: Routes,
        intake: Intake,
        address_policy: Arc<AddressPolicy>,
        header_encoding: HeaderEncoding,
        memory_budget: usize,
    ) -> Arc<Self> {
        let open_files = getrlimit(Resource::Nofile).current.and_then(|most| most.try_into().ok());
        let open_files = open_files.unwrap_or(usize::MAX);
        Arc::new(Self {
            budget: Budget::new(memory_budget, open_files / 2),
            clock: Clock::start(),
            source_logs: SourceLogs::default(),
            clients: Clients::within(open_files, address_policy, routes.clone()),
            signers: Registry::default(),
            large_replies: ReplyPermits::default(),
            storage,
            routes,
            intake,
            header_encoding,
        })
    }
}
