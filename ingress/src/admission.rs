//! Who a request is from, and whether it came as its recipient demands.

use std::sync::Arc;

use http::request::Parts;
use switchyard_auth::identity::{Identity, bearer_token};
use switchyard_filter::Permit;
use switchyard_intake::{Recipient, Refusal};

use crate::Ingress;
use crate::rejection::Rejection;

/// The extension of a request that came over TLS.
#[derive(Clone, Copy)]
pub(crate) struct OverTls;

/// The sender, if a policy names it, or `None` with authentication off. This needs only the
/// headers, so a stranger's body takes no memory. The intake checks the events later.
pub(crate) async fn identify(
    ingress: &Ingress,
    recipient: &Recipient,
    head: &Parts,
) -> Result<Option<Arc<Identity>>, Rejection> {
    if recipient.is_tls_only() && head.extensions.get::<OverTls>().is_none() {
        return Err(if ingress.tls.speaks_tls() { Rejection::PlainText } else { Rejection::NoTls });
    }
    let (authenticator, admission) = match (&ingress.authenticator, recipient.admission()) {
        (_, None) if !ingress.requires_tokens => return Ok(None),
        (_, Some(admission)) if admission.closed => return Err(Rejection::Unenforceable),
        (Some(authenticator), Some(admission)) => (authenticator, admission),
        _ => return Err(Rejection::AuthenticationDiffers),
    };
    let identity =
        authenticator.authenticate(bearer_token(&head.headers)?, &admission.audience).await?;
    Permit::of(admission, &identity.subject).map_err(Refusal::Forbidden)?;
    Ok(Some(identity))
}
