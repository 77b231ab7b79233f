//! A worker's attempts in flight, each on a task of its own.

use std::collections::HashMap;
use std::sync::Arc;

use switchyard_filter::Slot;
use switchyard_storage::Offset;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use crate::delivery::Courier;
use crate::engine::{Attempt, Outcome};

#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) slot: Slot,
    pub(super) partition: u32,
    pub(super) offset: Offset,
    /// Counts the attempts started before it.
    pub(super) number: u64,
}

#[derive(Default)]
pub(super) struct Attempts {
    tasks: JoinSet<Outcome>,
    tickets: HashMap<Id, (Ticket, AbortHandle)>,
    pub(super) started: u64,
}

impl Attempts {
    pub(super) fn start(&mut self, courier: Arc<Courier>, attempt: Attempt) {
        let (partition, offset) = (attempt.candidate.partition, attempt.candidate.offset);
        let ticket = Ticket { slot: attempt.slot, partition, offset, number: self.started };
        self.started += 1;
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
        self.tickets.values().any(|(ticket, _)| ticket.partition == partition)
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
