//! JUnit XML: a test suite per profile, and a class per document.

use std::io;

use anyhow::Result;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::Report;
use crate::{Outcome, Verdict};

type Xml = Writer<Vec<u8>>;

impl Report {
    /// A SHOULD that failed without failing the run counts as skipped, so the two agree.
    pub fn junit(&self) -> Result<String> {
        let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let root = xml.create_element("testsuites").with_attribute(("name", "conformance"));
        root.write_inner_content(|xml| {
            let mut profiles = self.outcomes.chunk_by(|a, b| a.check.profile == b.check.profile);
            profiles.try_for_each(|outcomes| self.write_suite(xml, outcomes))
        })?;
        Ok(String::from_utf8(xml.into_inner())? + "\n")
    }

    fn write_suite(&self, xml: &mut Xml, outcomes: &[Outcome]) -> io::Result<()> {
        let failures = outcomes.iter().filter(|outcome| self.is_fatal(outcome)).count();
        let unmet = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
        let seconds: f64 = outcomes.iter().map(|outcome| outcome.elapsed.as_secs_f64()).sum();
        let suite = xml.create_element("testsuite").with_attributes([
            ("name", &*outcomes[0].check.profile.to_string()),
            ("tests", &*outcomes.len().to_string()),
            ("failures", &*failures.to_string()),
            ("errors", "0"),
            ("skipped", &*(unmet - failures).to_string()),
            ("time", &*format!("{seconds:.3}")),
        ]);
        suite.write_inner_content(|xml| {
            outcomes.iter().try_for_each(|outcome| self.write_case(xml, outcome))
        })?;
        Ok(())
    }

    fn write_case(&self, xml: &mut Xml, outcome: &Outcome) -> io::Result<()> {
        let requirement = &outcome.check.requirement;
        let case = xml.create_element("testcase").with_attributes([
            ("name", outcome.check.name),
            ("classname", &*requirement.document.to_string()),
            ("time", &*format!("{:.3}", outcome.elapsed.as_secs_f64())),
        ]);
        let Some(reason) = outcome.reason() else { return case.write_empty().map(drop) };
        let message = match outcome.verdict() {
            Verdict::NotApplicable => format!("not applicable: {reason}"),
            _ => format!("a {} failed: {reason}", requirement.level),
        };
        let element = if self.is_fatal(outcome) { "failure" } else { "skipped" };
        let asked = format!("{}: {}", requirement.section, requirement.summary);
        case.write_inner_content(|xml| {
            let unmet = xml.create_element(element).with_attribute(("message", &*message));
            unmet.write_text_content(BytesText::new(&asked)).map(drop)
        })?;
        Ok(())
    }
}
