//! An attempt at the dead-letter store.

use switchyard_event::Event;
use switchyard_intake::Refusal;

use super::Courier;
use crate::dead_letters::{self, NewLetter};
use crate::engine::Outcome;
use crate::failure::Failure;

impl Courier {
    pub(super) async fn store_dead_letter(&self, event: &Event, failure: &Failure) -> Outcome {
        let Err(refusal) = self.store(NewLetter::new(&self.route, event, failure)).await else {
            return Outcome::Settled;
        };
        let owner = if self.is_source { &self.route.namespace } else { &self.broker.namespace };
        Outcome::Unstored(format!("cannot store a dead letter: {}", self.cause_of(&refusal, owner)))
    }

    async fn store(&self, letter: NewLetter) -> Result<(), Refusal> {
        self.services.intake.quotas().check_dead_letters(&self.broker)?;
        let (storage, log) = (&*self.services.storage, &self.broker.dead_letters);
        Ok(match self.is_source {
            true => dead_letters::store_or_locate(storage, log, &[letter]).await,
            false => dead_letters::store(storage, log, &[letter]).await,
        }?)
    }
}
