//! Every conformance check, against one server per back end.

use anyhow::{Result, ensure};
use switchyard_conformance::process::Installation;
use switchyard_conformance::{checks, run_checks};

const CONCURRENT_CHECKS: usize = 8;

scenarios!(both: every_check_passes);

async fn every_check_passes(site: &Installation) -> Result<()> {
    let wanted = std::env::var("CHECKS").unwrap_or_default();
    let selected: Vec<_> = checks::all()
        .filter(|check| wanted.split(',').any(|part| check.name.contains(part)))
        .collect();
    ensure!(!selected.is_empty(), "no check is named like {wanted:?}");

    let node = site.start(&[]).await?;
    let mut failed = Vec::new();
    for outcome in run_checks(node.target(), selected, CONCURRENT_CHECKS).await {
        let (name, elapsed) = (outcome.check.name, outcome.elapsed);
        match outcome.result {
            Ok(()) => println!("ok   {name} ({elapsed:.1?})"),
            Err(error) => {
                print!("FAIL {name}: {error:#}\n{}", site.log_excerpt(&outcome.namespace));
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "{} checks failed: {failed:#?}", failed.len());
    node.terminate().await
}
