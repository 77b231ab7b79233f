//! Who a request is from.

use std::sync::Arc;

use http::HeaderMap;
use switchyard_auth::identity::{Identity, bearer_token};
use switchyard_filter::Permit;
use switchyard_intake::{Recipient, Refusal};

use crate::Ingress;
use crate::rejection::Rejection;

/// The sender, if a policy names it, or `None` with authentication off. This needs only the
/// headers, so a stranger's body takes no memory. The intake checks the events later.
pub(crate) async fn identify(
    ingress: &Ingress,
    recipient: &Recipient,
    headers: &HeaderMap,
) -> Result<Option<Arc<Identity>>, Rejection> {
    let (authenticator, admission) = match (&ingress.authenticator, recipient.admission()) {
        (None, None) => return Ok(None),
        (Some(authenticator), Some(admission)) => (authenticator, admission),
        _ => return Err(Rejection::AuthenticationDiffers),
    };
    let identity = authenticator.authenticate(bearer_token(headers)?, &admission.audience).await?;
    Permit::of(admission, &identity.subject).map_err(Refusal::Forbidden)?;
    Ok(Some(identity))
}
