//! Telling an object's own deletion from the removal of its CRD. That deletes every object of the
//! kind, as a side effect of uninstalling Switchyard or Knative, and must cost no log.

use switchyard_resources::Kind;
use switchyard_telemetry::Throttle;

use super::cache::Owner;
use super::calls::{self, Seen};
use super::cluster::Cluster;
use super::object::Object;
use super::paths::CRDS;
use crate::store::retries::Retries;

static FAILURES: Throttle = Throttle::new();

impl Cluster {
    /// Marks the objects in `news` that are going only because their CRD is.
    pub(super) async fn explain_deletions(&self, kind: Kind, news: &mut [Seen<Object>]) {
        let mut going = Vec::new();
        for seen in news {
            match seen {
                Seen::All(objects) => going.extend(objects.iter_mut().filter(|it| it.deleting)),
                Seen::Changed(object) => going.extend(Some(object).filter(|it| it.deleting)),
                Seen::Deleted(object) => going.push(object),
            }
        }
        let may_be_ours = {
            let cache = self.cache.lock();
            going.iter().any(|it| cache.owner(it) != Owner::Other || cache.holds_storage(it))
        };
        if may_be_ours && self.is_being_removed(kind).await {
            going.into_iter().for_each(|object| object.goes_with_crd = true);
        }
    }

    /// The API server marks a CRD as deleted before it deletes any of its objects.
    async fn is_being_removed(&self, kind: Kind) -> bool {
        let (name, mut retries) = (format!("{}.{}", kind.plural(), kind.group()), Retries::new());
        loop {
            let error = match calls::get(&self.client, &format!("{CRDS}/{name}")).await {
                Ok(crd) => return crd.is_none_or(|it| it.metadata.deletion_timestamp.is_some()),
                Err(error) => error,
            };
            if FAILURES.allows() {
                tracing::warn!(%error, "cannot tell whether the CRD {name} is being removed");
            }
            if error.is_refusal() {
                return false;
            }
            retries.pause().await;
        }
    }
}
