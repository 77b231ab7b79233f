//! The outcomes of a run: a table for people, and JSON and JUnit for programs.

mod junit;
mod table;

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Check, Level, Outcome, Target, Verdict};

/// Raised when a member of the JSON report goes or changes its meaning.
const FORMAT_VERSION: u32 = 1;

pub struct Report {
    target: String,
    class: Option<String>,
    elapsed: Duration,
    /// In the order of the table.
    outcomes: Vec<Outcome>,
    /// Whether a failed SHOULD fails the run.
    pub strict: bool,
    pub interrupted: bool,
}

impl Report {
    pub fn new(target: &Target, mut outcomes: Vec<Outcome>, elapsed: Duration) -> Self {
        outcomes.sort_by_key(|outcome| table::position(outcome.check));
        let (target, class) = (target.url.clone(), target.class.clone());
        Self { target, class, elapsed, outcomes, strict: false, interrupted: false }
    }

    /// Why the run as a whole failed, if it did.
    pub fn failure(&self) -> Option<String> {
        let (musts, shoulds) = (self.failed(Level::Must), self.failed(Level::Should));
        if self.interrupted {
            Some("the run was interrupted".to_owned())
        } else if self.outcomes.iter().any(|outcome| self.is_fatal(outcome)) {
            Some(format!("{musts} MUST and {shoulds} SHOULD failed"))
        } else if self.count(Verdict::NotApplicable) == self.outcomes.len() {
            Some("no check was applicable".to_owned())
        } else {
            None
        }
    }

    pub fn json(&self) -> Value {
        let checks = self.outcomes.iter().map(|outcome| {
            let mut entry = outcome.check.json();
            entry["result"] = json!(match outcome.verdict() {
                Verdict::Passed => "passed",
                Verdict::Failed => "failed",
                Verdict::NotApplicable => "not-applicable",
            });
            entry["reason"] = json!(outcome.reason());
            entry["namespace"] = json!(outcome.namespace);
            entry["seconds"] = json!(outcome.elapsed.as_secs_f64());
            entry["leftBehind"] = json!(outcome.left_behind.as_ref().map(|why| format!("{why:#}")));
            entry
        });
        json!({
            "version": FORMAT_VERSION,
            "target": self.target,
            "brokerClass": self.class,
            "conforms": self.failure().is_none(),
            "interrupted": self.interrupted,
            "seconds": self.elapsed.as_secs_f64(),
            "totals": {
                "passed": self.count(Verdict::Passed),
                "failedMust": self.failed(Level::Must),
                "failedShould": self.failed(Level::Should),
                "notApplicable": self.count(Verdict::NotApplicable),
            },
            "checks": checks.collect::<Vec<_>>(),
        })
    }

    fn is_fatal(&self, outcome: &Outcome) -> bool {
        outcome.verdict() == Verdict::Failed
            && (self.strict || outcome.check.requirement.level == Level::Must)
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.verdict() == verdict).count()
    }

    fn failed(&self, level: Level) -> usize {
        let failed = self.outcomes.iter().filter(|outcome| outcome.verdict() == Verdict::Failed);
        failed.filter(|outcome| outcome.check.requirement.level == level).count()
    }
}

impl Check {
    pub fn json(&self) -> Value {
        let requirement = &self.requirement;
        json!({
            "name": self.name,
            "profile": self.profile.to_string(),
            "level": requirement.level.to_string(),
            "document": requirement.document.to_string(),
            "section": requirement.section,
            "summary": match requirement.summary {
                "" => self.name.replace('_', " "),
                summary => summary.to_owned(),
            },
        })
    }
}

impl Outcome {
    /// Why the check did not pass. It may quote a Broker, so control characters are escaped.
    pub fn reason(&self) -> Option<String> {
        let error = self.result.as_ref().err()?;
        let mut reason = String::new();
        for character in format!("{error:#}").chars() {
            if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
                reason.extend(character.escape_default());
            } else {
                reason.push(character);
            }
        }
        Some(reason)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Result, anyhow};

    use super::*;
    use crate::{NotApplicable, checks};

    fn report(results: impl IntoIterator<Item = (Level, Result<()>)>) -> Report {
        let outcomes = results.into_iter().map(|(level, result)| Outcome {
            check: checks::all().find(|check| check.requirement.level == level).unwrap(),
            namespace: "somewhere".to_owned(),
            elapsed: Duration::ZERO,
            result,
            left_behind: None,
        });
        Report::new(&Target::server("http://broker.example"), outcomes.collect(), Duration::ZERO)
    }

    #[test]
    fn a_failed_should_fails_only_a_strict_run() {
        let lenient = report([(Level::Must, Ok(())), (Level::Should, Err(anyhow!("late")))]);
        assert_eq!(lenient.failure(), None);
        assert!(lenient.table().contains("warn") && !lenient.junit().unwrap().contains("<failure"));
        let strict = Report { strict: true, ..lenient };
        assert_eq!(strict.failure().unwrap(), "0 MUST and 1 SHOULD failed");
        assert!(strict.junit().unwrap().contains("<failure"));
    }

    #[test]
    fn a_run_that_checked_nothing_fails() {
        let skipped = anyhow::Error::from(NotApplicable("no webhook")).context("deep inside");
        let report = report([(Level::Must, Err(skipped))]);
        assert_eq!(report.json()["checks"][0]["result"], "not-applicable");
        assert_eq!(report.failure().unwrap(), "no check was applicable");
    }

    #[test]
    fn a_brokers_words_cannot_break_the_xml_or_the_terminal() {
        let report = report([(Level::Must, Err(anyhow!("<a b=\"&\">\0\u{1b}[2J")))]);
        let junit = report.junit().unwrap();
        assert!(junit.contains(r"&lt;a b=&quot;&amp;&quot;&gt;\u{0}\u{1b}[2J"), "{junit}");
        assert!(!report.table().contains('\u{1b}'));
    }
}
