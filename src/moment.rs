//! Times as operators write them: RFC 3339, or an age such as `2h`.

use std::time::Duration;

use jiff::fmt::friendly::SpanParser;
use jiff::{SpanRelativeTo, Timestamp};

pub(crate) fn parse(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let ago = || {
        let span = SpanParser::new().parse_span(text).ok().filter(|span| !span.is_negative())?;
        now.checked_sub(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    text.parse().ok().or_else(ago).ok_or_else(|| {
        format!("{text:?} is neither a time such as 2030-01-31T09:00:00Z nor an age such as 2h")
    })
}

/// For clap. An age stays as it is written, so that the server's clock decides.
pub(crate) fn checked(text: &str) -> Result<String, String> {
    parse(text, Timestamp::now()).map(|_| text.to_owned())
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok()),
    };
    parsed.ok_or("expected seconds, or a time such as 500ms, 30s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_an_age() {
        let now = "2030-01-31T09:00:00Z".parse().unwrap();
        let read = |text| parse(text, now).map(|time| time.to_string());
        assert_eq!(read("1h30m").unwrap(), "2030-01-31T07:30:00Z");
        assert_eq!(read("7d").unwrap(), "2030-01-24T09:00:00Z");
        assert_eq!(read("2030-01-01T02:00:00+02:00").unwrap(), "2030-01-01T00:00:00Z");
        for bad in ["", "2", "-2h", "yesterday", "2030-01-01", "2030-01-01T00:00:00", "7000000d"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
