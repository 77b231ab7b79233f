//! Every conformance check, against one server per back end.

use anyhow::{Result, ensure};
use switchyard_conformance::process::Installation;
use switchyard_conformance::{Check, Profile, Target, checks, run_checks};

const CONCURRENT_CHECKS: usize = 8;

scenarios!(both: every_check_passes);
scenarios!(kafka: the_specification_holds_with_the_dispatcher_in_another_process);

async fn every_check_passes(site: &Installation) -> Result<()> {
    let wanted = std::env::var("CHECKS").unwrap_or_default();
    let selected: Vec<_> = checks::all()
        .filter(|check| wanted.split(',').any(|part| check.name.contains(part)))
        .collect();
    ensure!(!selected.is_empty(), "no check is named like {wanted:?}");

    let node = site.start(&[]).await?;
    expect_passes(site, node.target(), selected).await?;
    node.terminate().await
}

async fn the_specification_holds_with_the_dispatcher_in_another_process(
    site: &Installation,
) -> Result<()> {
    let front = site.start(&["--roles", "ingress,controller"]).await?;
    let _dispatcher = site.start(&["--roles", "dispatcher"]).await?;
    let required = checks::all().filter(|check| check.profile == Profile::Specification);
    expect_passes(site, front.target(), required.collect()).await
}

async fn expect_passes(
    site: &Installation,
    target: &Target,
    checks: Vec<&'static Check>,
) -> Result<()> {
    let mut failed = Vec::new();
    for outcome in run_checks(target, checks, CONCURRENT_CHECKS).await {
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
    Ok(())
}
