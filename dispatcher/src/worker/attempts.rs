//! A worker's attempts in flight, each on a task of its own.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use crate::delivery::Courier;
use crate::engine::{Attempt, Outcome, Ticket};

#[derive(Default)]
pub(super) struct Attempts {
    tasks: JoinSet<Outcome>,
    tickets: HashMap<Id, (Ticket, AbortHandle)>,
}

impl Attempts {
    pub(super) fn start(&mut self, courier: Arc<Courier>, ticket: Ticket, attempt: Attempt) {
        let task = self.tasks.spawn(async move { courier.attempt(attempt).await });
        self.tickets.insert(task.id(), (ticket, task));
    }

    /// Waits for an attempt to end; `None` at once if none is in flight.
    pub(super) async fn next(&mut self) -> Option<(Ticket, Outcome)> {
        loop {
            let ended = self.tasks.join_next_with_id().await?;
            if let Some(concluded) = self.conclude(ended) {
                return Some(concluded);
            }
        }
    }

    pub(super) fn try_next(&mut self) -> Option<(Ticket, Outcome)> {
        loop {
            let ended = self.tasks.try_join_next_with_id()?;
            if let Some(concluded) = self.conclude(ended) {
                return Some(concluded);
            }
        }
    }

    pub(super) fn any_on(&self, partition: u32) -> bool {
        self.tickets.values().any(|(ticket, _)| ticket.is_on(partition))
    }

    /// Ends the chosen attempts, whose outcomes are then never heard.
    pub(super) fn abandon(&mut self, chosen: impl Fn(&Ticket) -> bool) -> Vec<Ticket> {
        let abandoned = self.tickets.extract_if(|_, (ticket, _)| chosen(ticket));
        abandoned
            .map(|(_, (ticket, task))| {
                task.abort();
                ticket
            })
            .collect()
    }

    fn conclude(&mut self, ended: Result<(Id, Outcome), JoinError>) -> Option<(Ticket, Outcome)> {
        let (id, outcome) = ended.unwrap_or_else(|error| (error.id(), Outcome::Postponed));
        self.tickets.remove(&id).map(|(ticket, _)| (ticket, outcome))
    }
}
