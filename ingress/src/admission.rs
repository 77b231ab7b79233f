//! Who a request is from, and whether they may send its events.

use std::sync::Arc;

use http::HeaderMap;
use switchyard_auth::identity::{Identity, bearer_token};
use switchyard_event::Event;
use switchyard_filter::Permit;
use tokio::task::yield_now;

use crate::Ingress;
use crate::address::Recipient;
use crate::rejection::Rejection;

/// A sender whom a policy names. Its events have yet to be checked.
pub(crate) struct Sender {
    identity: Arc<Identity>,
    permit: Permit,
}

impl Sender {
    /// Needs only the headers, so a stranger's body takes no memory. `None` with authentication off.
    pub(crate) async fn admit(
        ingress: &Ingress,
        recipient: &Recipient,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, Rejection> {
        let admission = match recipient {
            Recipient::Broker(broker) => &broker.admission,
            Recipient::Sink(sink) => &sink.admission,
        };
        let (authenticator, admission) = match (&ingress.authenticator, admission) {
            (None, None) => return Ok(None),
            (Some(authenticator), Some(admission)) => (authenticator, admission),
            _ => return Err(Rejection::AuthenticationDiffers),
        };
        let token = bearer_token(headers)?;
        let identity = authenticator.authenticate(token, &admission.audience).await?;
        let permit = Permit::of(admission, &identity.subject)?;
        Ok(Some(Self { identity, permit }))
    }

    /// Sets `sourceid` first, so that a policy's filter never sees the sender's own claim.
    pub(crate) async fn vouch_for(
        &self,
        ingress: &Ingress,
        recipient: &Recipient,
        events: &mut [Event],
    ) -> Result<(), Rejection> {
        let uid = match recipient {
            Recipient::Broker(broker) => &broker.uid,
            Recipient::Sink(sink) => &sink.uid,
        };
        ingress.routes.current().attribute_to(&self.identity.subject, uid, events);
        Ok(self.permit.check(&*events, yield_now).await?)
    }
}
