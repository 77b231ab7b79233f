//! `time` as the Java SDK prints it, which is what the filters of Knative's Kafka broker compare.

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;

/// In UTC.
pub fn instant(received: &str) -> Option<String> {
    let instant: Timestamp = received.parse().ok()?;
    let digits = fraction_digits(instant.subsec_nanosecond());
    Some(format!("{instant:.digits$}"))
}

/// As `OffsetDateTime` prints it: with its own offset, and no seconds if they are zero.
pub fn date_time(received: &str) -> Option<String> {
    let pieces = Pieces::parse(received).ok()?;
    let (date, time, offset) = (pieces.date(), pieces.time()?, pieces.to_numeric_offset()?);
    let digits = fraction_digits(time.subsec_nanosecond());
    let clock = format!("{time:.digits$}");
    let clock = clock.strip_suffix(":00").unwrap_or(&clock);
    let minutes = offset.seconds().abs() / 60;
    let sign = if offset.is_negative() { '-' } else { '+' };
    Some(match minutes {
        0 => format!("{date}T{clock}Z"),
        _ => format!("{date}T{clock}{sign}{:02}:{:02}", minutes / 60, minutes % 60),
    })
}

/// Java prints fractions in groups of three digits.
fn fraction_digits(nanoseconds: i32) -> usize {
    match nanoseconds {
        0 => 0,
        _ if nanoseconds % 1_000_000 == 0 => 3,
        _ if nanoseconds % 1_000 == 0 => 6,
        _ => 9,
    }
}
