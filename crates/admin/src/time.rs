//! Times as operators write them, and as logs keep them.

use std::ops::Range;

use jiff::fmt::friendly::SpanParser;
use jiff::{SpanRelativeTo, Timestamp};
use switchyard_model::Offset;
use switchyard_storage::{Storage, StorageError};

/// Takes RFC 3339, or an age such as `2h`.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let ago = || {
        let span = SpanParser::new().parse_span(text).ok().filter(|span| !span.is_negative())?;
        now.checked_sub(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    text.parse().ok().or_else(ago).ok_or_else(|| {
        format!("{text:?} is neither a time such as 2030-01-31T09:00:00Z nor an age such as 2h")
    })
}

/// The part of each partition's `bounds` that `log` stored between these times.
pub(crate) async fn offsets_between(
    storage: &dyn Storage,
    log: &str,
    bounds: &[Range<Offset>],
    (since, until): (Option<Timestamp>, Option<Timestamp>),
) -> Result<Vec<Range<Offset>>, StorageError> {
    let offsets_at = async |time| match time {
        Some(time) => storage.offsets_at(log, to_millis(time)).await,
        None => Ok(Vec::new()),
    };
    let (starts, ends) = (offsets_at(since).await?, offsets_at(until).await?);
    let within = bounds.iter().enumerate().map(|(partition, retained)| {
        let end = ends.get(partition).map_or(retained.end, |&end| end.min(retained.end));
        starts.get(partition).copied().unwrap_or(0).max(retained.start).min(end)..end
    });
    Ok(within.collect())
}

/// Since the Unix epoch, as records are stamped.
pub(crate) fn to_millis(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

pub(crate) fn from_millis(millis: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millis.try_into().ok()?).ok()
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
