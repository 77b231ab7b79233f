//! Times and lengths of time on the command line.

use std::time::Duration;

use jiff::Timestamp;

/// RFC 3339, or an age such as `2h`.
pub(crate) fn parse(text: &str) -> Result<Timestamp, String> {
    switchyard_admin::time::parse(text, Timestamp::now())
}

/// An age stays as it is written, so that the server's clock decides.
pub(crate) fn checked(text: &str) -> Result<String, String> {
    parse(text).map(|_| text.to_owned())
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => duration_with_unit(text),
    };
    parsed.ok_or("expected seconds, or a time such as 500ms, 30s or 5m")
}

pub(crate) fn duration_with_unit(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}
