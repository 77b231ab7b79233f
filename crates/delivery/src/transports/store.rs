//! An attempt at the dead-letter store.

use switchyard_event::Event;
use switchyard_intake::Refusal;

use crate::attempt::Outcome;
use crate::dead_letters::{self, NewLetter};
use crate::failure::Failure;
use crate::report::Reporter;
use crate::sender::Sender;
use crate::services::Services;

pub(crate) async fn send(
    services: &Services,
    sender: &Sender,
    reporter: &Reporter,
    event: &Event,
    failure: &Failure,
) -> Outcome {
    let Some(log) = sender.dead_letters() else { return Outcome::Postponed };
    let letters = [NewLetter::new((&sender.namespace, &sender.label, &sender.uid), event, failure)];
    let storing = async {
        let storage = &*services.storage;
        let Some(broker) = sender.broker() else {
            return Ok(dead_letters::store_or_locate(storage, log, &letters).await?);
        };
        services.intake.quotas().check_dead_letters(broker)?;
        Ok::<_, Refusal>(dead_letters::store(storage, log, &letters).await?)
    };
    let Err(refusal) = storing.await else { return Outcome::Settled };
    let owner = sender.broker().map_or(&sender.namespace, |broker| &broker.namespace);
    Outcome::Hindered(format!("cannot store a dead letter: {}", reporter.cause_of(&refusal, owner)))
}
