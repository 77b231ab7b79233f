//! The forms of `time`: RFC 3339's, and the few more that Go's and Java's parsers read.

use jiff::civil::Date;

pub(crate) const EXPECTED: &str = "an RFC 3339 timestamp such as 2030-01-31T08:00:00+01:00";

pub(crate) fn is_readable(text: &str) -> bool {
    is_rfc3339(text) || as_rfc3339(text).is_some_and(|text| is_rfc3339(&text))
}

/// Undoes the liberties that the SDKs allow, so that the rest can be checked. The result need not
/// be the same instant.
fn as_rfc3339(text: &str) -> Option<String> {
    let (date, rest) = text.split_once(['T', 't'])?;
    let (clock, offset) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
    // Java signs a year that is negative or has over four digits. Leap years go by the last four.
    let date = match date.strip_prefix(['+', '-']) {
        Some(date) if date.len() <= 15 && date.bytes().all(|b| b.is_ascii_digit() || b == b'-') => {
            date.get(date.len().checked_sub(10)?..)?
        }
        _ => date,
    };
    let clock = match (clock.find(':')?, clock.len()) {
        // Go: an hour of one digit, and a decimal comma.
        (1, _) => format!("0{clock}").replace(',', "."),
        // Java: no seconds, or a point with no fraction.
        (_, 5) => format!("{clock}:00"),
        (_, 9) => clock.strip_suffix('.')?.into(),
        _ => clock.replace(',', "."),
    };
    let is_offset = match *offset.as_bytes() {
        [b'Z' | b'z'] => true,
        [b'+' | b'-', h1, h2] => number([h1, h2])? <= 18,
        [b'+' | b'-', h1, h2, b':', m1, m2] => number([h1, h2])? <= 24 && number([m1, m2])? <= 60,
        [b'+' | b'-', h1, h2, b':', m1, m2, b':', s1, s2] => {
            is_clock([h1, h2], [m1, m2]) && number([s1, s2])? < 60
        }
        _ => false,
    };
    is_offset.then(|| format!("{date}T{clock}Z"))
}

pub(crate) fn is_rfc3339(text: &str) -> bool {
    let Some((date, rest)) = text.as_bytes().split_first_chunk::<10>() else { return false };
    let [b'T' | b't', h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = *rest else {
        return false;
    };
    // Second 60 is a leap second.
    is_date(*date)
        && is_clock([h1, h2], [m1, m2])
        && number([s1, s2]).is_some_and(|second| second <= 60)
        && after_fraction(rest).is_some_and(is_offset)
}

fn is_date(date: [u8; 10]) -> bool {
    let [c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2] = date else { return false };
    let [Some(century), Some(year), Some(month), Some(day)] =
        [[c1, c2], [y1, y2], [m1, m2], [d1, d2]].map(number)
    else {
        return false;
    };
    Date::new(i16::from(century) * 100 + i16::from(year), month, day).is_ok()
}

fn after_fraction(text: &[u8]) -> Option<&[u8]> {
    let Some(fraction) = text.strip_prefix(b".") else { return Some(text) };
    let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
    fraction.get(digits..).filter(|_| digits > 0)
}

fn is_offset(text: &[u8]) -> bool {
    match *text {
        [b'Z' | b'z'] => true,
        [b'+' | b'-', h1, h2, b':', m1, m2] => is_clock([h1, h2], [m1, m2]),
        _ => false,
    }
}

fn is_clock(hour: [u8; 2], minute: [u8; 2]) -> bool {
    number(hour).is_some_and(|hour| hour < 24) && number(minute).is_some_and(|minute| minute < 60)
}

fn number([tens, ones]: [u8; 2]) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit())
        .then(|| ((tens - b'0') * 10 + (ones - b'0')).cast_signed())
}
