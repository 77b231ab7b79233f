//! Checks as text, grouped by the section that asks for them.

use super::Report;
use crate::{Check, Document, Level, Profile, Verdict};

const INDENT: &str = "                ";

pub(super) fn position(check: &Check) -> (Profile, Document, &'static str, Level, &'static str) {
    let requirement = &check.requirement;
    (check.profile, requirement.document, requirement.section, requirement.level, check.name)
}

impl Report {
    pub fn table(&self) -> String {
        let rows = self.outcomes.iter().map(|outcome| {
            let mark = match outcome.verdict() {
                Verdict::Passed => "ok",
                Verdict::Failed if self.is_fatal(outcome) => "FAIL",
                Verdict::Failed => "warn",
                Verdict::NotApplicable => "n/a",
            };
            (outcome.check, mark, outcome.reason())
        });
        format!(
            "{}\n{} passed, {} MUST and {} SHOULD failed, {} not applicable, in {:.1?}",
            lay_out(rows),
            self.count(Verdict::Passed),
            self.failed(Level::Must),
            self.failed(Level::Should),
            self.count(Verdict::NotApplicable),
            self.elapsed,
        )
    }

    /// The table of checks that have not been run.
    pub fn listing(checks: &[&'static Check]) -> String {
        let mut checks = checks.to_vec();
        checks.sort_by_key(|check| position(check));
        let table = lay_out(checks.iter().map(|check| (*check, "", None)));
        format!("{table}\n{} checks", checks.len())
    }
}

fn lay_out(rows: impl Iterator<Item = (&'static Check, &'static str, Option<String>)>) -> String {
    let (mut table, mut last_heading) = (String::new(), String::new());
    for (check, mark, reason) in rows {
        let requirement = &check.requirement;
        let heading = format!("{}: {}\n", requirement.document, requirement.section);
        if heading != last_heading {
            table += if table.is_empty() { "" } else { "\n" };
            table += &heading;
            last_heading = heading;
        }
        table += &format!("  {mark:4}  {:6}  {}\n", requirement.level, check.name);
        if !requirement.summary.is_empty() {
            table += &format!("{INDENT}{}\n", requirement.summary);
        }
        if let Some(reason) = reason {
            table += &format!("{INDENT}-> {reason}\n");
        }
    }
    table
}
