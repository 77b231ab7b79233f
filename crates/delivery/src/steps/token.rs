//! The sender's token, for a destination that has an audience.

use http::HeaderValue;

use super::Message;
use crate::attempt::Outcome;
use crate::destination::{Destination, Http};

/// A missing token is no fault of the destination's, so the event waits and uses up no retry.
pub(super) fn add(message: &mut Message<'_>) -> Result<(), Outcome> {
    let Destination::Http(Http { audience: Some(audience), .. }) = message.destination else {
        return Ok(());
    };
    let bearer = message.services.routes.authorization(&message.sender.uid, audience);
    let missing =
        || Outcome::Hindered(format!("waiting for a token for the audience {audience:?}"));
    let bearer = bearer.and_then(|it| HeaderValue::try_from(it).ok()).ok_or_else(missing)?;
    message.headers.push(("authorization", bearer));
    Ok(())
}
