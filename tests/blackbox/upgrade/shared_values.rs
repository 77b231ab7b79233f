//! The last release stored a copy of an inherited value in every route.

use anyhow::{Result, ensure};
use switchyard_conformance::eventually;
use switchyard_testkit::process::Installation;

use super::rolling::wait_upgraded;
use super::{NO_GRACE, start_released};
use crate::storage::shared_values::{CERTIFICATE_BYTES, Heirs, stored_bytes};

scenarios!(both: inline_values_are_served_whatever_the_budget_and_then_stored_once);

async fn inline_values_are_served_whatever_the_budget_and_then_stored_once(
    site: &Installation,
) -> Result<()> {
    let old = start_released(site, &[]).await?;
    let heirs = Heirs::store(&old.context).await?;
    old.terminate().await?;

    let flags = [NO_GRACE, &["--namespace-quota", "max-route-bytes=1KiB"]].concat();
    let new = site.start(&flags).await?;
    wait_upgraded(&new.context).await?;
    new.terminate().await?;
    let new = site.start(&flags).await?;
    heirs.expect_served(&new.context, &new.inlet()?).await?;
    // The embedded log keeps its last segment, whatever is in it.
    if site.kafka().is_some() {
        eventually("the copies to be deleted", async || {
            let bytes = stored_bytes(site, "revisions").await?;
            ensure!(bytes < 3 * CERTIFICATE_BYTES, "the revisions take {bytes} bytes");
            Ok(())
        })
        .await?;
    }
    new.terminate().await
}
