//! The attributes that tell a dead-letter sink why the subscriber failed.

use super::Message;
use crate::attempt::Outcome;

pub(super) fn add(message: &mut Message<'_>) -> Result<(), Outcome> {
    if let Some(failure) = &message.attempt.failure {
        message.edit_events(|event| failure.describe_on(event));
    }
    Ok(())
}
