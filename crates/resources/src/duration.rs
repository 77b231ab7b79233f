//! ISO 8601 durations, as Knative's resources write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::temporal::{SpanParser, SpanPrinter};
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

const DAY: u64 = 24 * 60 * 60;

/// A century, which can be added to any clock without overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(36_500 * DAY);

/// A duration that keeps its spelling. A day is 24 hours, a month 30 days and a year 365.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IsoDuration {
    text: String,
    duration: Duration,
}

impl IsoDuration {
    pub fn duration(&self) -> Duration {
        self.duration
    }

    pub(crate) fn from_millis(millis: u32) -> Self {
        let text = SpanPrinter::new().span_to_string(&Span::new().milliseconds(i64::from(millis)));
        Self { text, duration: Duration::from_millis(millis.into()) }
    }
}

impl FromStr for IsoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = SpanParser::new().parse_span(text).map_err(|_| not_a_duration(text))?;
        if span.is_negative() {
            return Err(format!("{text:?} is negative"));
        }
        let duration = length(span)
            .filter(|duration| *duration <= MAX_DURATION)
            .ok_or_else(|| format!("{text:?} is longer than the limit of 100 years"))?;
        Ok(Self { text: text.to_owned(), duration })
    }
}

fn length(span: Span) -> Option<Duration> {
    let days = i64::from(span.get_years()) * 365 + i64::from(span.get_months()) * 30;
    let calendar = Duration::from_secs(u64::try_from(days).ok()? * DAY);
    let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    calendar.checked_add(rest.unsigned_abs())
}

fn not_a_duration(text: &str) -> String {
    // Covers `5s`, `1h30m`, and `P5S` or `T5S` with a letter forgotten.
    let casual = text.trim().trim_start_matches(['P', 'T', 'p', 't']).to_lowercase();
    match jiff::fmt::friendly::SpanParser::new().parse_span(&casual) {
        Ok(span) if !span.is_negative() => {
            let meant = SpanPrinter::new().span_to_string(&span);
            format!("{text:?} is not an ISO 8601 duration; did you mean `{meant}`?")
        }
        _ => format!("{text:?} is not an ISO 8601 duration such as `PT0.5S`, `PT5M` or `P7D`"),
    }
}

impl TryFrom<String> for IsoDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<IsoDuration> for String {
    fn from(duration: IsoDuration) -> Self {
        duration.text
    }
}
