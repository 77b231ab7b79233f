//! docs/metrics.md lists what the code declares.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const FOLDERS: [&str; 5] = ["control", "crates", "dispatcher", "ingress", "src"];

fn is_metric(name: &str) -> bool {
    ["switchyard_", "kn_eventing_", "process_"].iter().any(|start| name.starts_with(start))
}

/// The labels of each metric in the manual's tables.
fn documented() -> Result<BTreeMap<String, BTreeSet<String>>> {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/metrics.md"))?;
    let row = |line: &str| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` |")?;
        let labels = rest.split('|').next()?.split('`').skip(1).step_by(2);
        is_metric(name).then(|| (name.to_owned(), labels.map(str::to_owned).collect()))
    };
    Ok(manual.lines().filter_map(row).collect())
}

/// Expects each series of a scrape to have the labels that the manual gives it.
pub(super) fn expect_documented(scrape: &str) -> Result<()> {
    let (documented, mut family) = (documented()?, "");
    for line in scrape.lines() {
        if let Some(comment) = line.strip_prefix("# ") {
            family = comment.split(' ').nth(1).unwrap_or_default();
            continue;
        }
        let pairs = line.split(['{', ',']).skip(1).filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(name, _)| name.to_owned()).filter(|name| name != "le");
        let expected = documented.get(family).with_context(|| format!("{family} is not listed"))?;
        ensure!(*expected == labels.collect(), "the manual gives {expected:?} for {line}");
    }
    Ok(())
}

fn find_declared(folder: &Path, names: &mut BTreeSet<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            find_declared(&path, names)?;
        } else if path.extension().is_some_and(|it| it == "rs") {
            let source = fs::read_to_string(path)?;
            let calls = ["counter(", "gauge(", "histogram(", "unlabelled(", "Description::new("];
            let arguments = calls.iter().flat_map(|call| source.split(call).skip(1));
            let first =
                arguments.filter_map(|it| it.trim_start().strip_prefix('"')?.split_once('"'));
            names.extend(first.map(|(name, _)| name.to_owned()).filter(|name| is_metric(name)));
        }
    }
    Ok(())
}

#[test]
fn the_manual_lists_every_metric_and_no_other() -> Result<()> {
    let mut declared = BTreeSet::new();
    for name in FOLDERS {
        find_declared(&Path::new(ROOT).join(name), &mut declared)?;
    }
    let listed = documented()?.into_keys().collect();
    let differing: Vec<_> = declared.symmetric_difference(&listed).collect();
    ensure!(differing.is_empty(), "only in the code or only in the manual: {differing:?}");
    Ok(())
}
