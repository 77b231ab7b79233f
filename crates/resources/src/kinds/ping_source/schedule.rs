//! A cron schedule in a time zone, in Knative's dialect. Times are seconds since the Unix epoch.

use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{Cron, CronIterator, Direction};
use jiff_zones::tz::TimeZone;
use jiff_zones::{Timestamp, ZonedDateTime};

use crate::FieldError;
use crate::error::Problems;

const SCHEDULE: &str = "spec.schedule";
const TIMEZONE: &str = "spec.timezone";
const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// An empty `timezone` is UTC, unless the schedule starts with `CRON_TZ=ZONE`.
    pub fn parse(schedule: &str, timezone: &str) -> Result<Self, Vec<FieldError>> {
        for (field, text) in [(SCHEDULE, schedule), (TIMEZONE, timezone)] {
            if text.len() > MAX_BYTES {
                let message = format!("is {} bytes long; the limit is {MAX_BYTES}", text.len());
                return Err(vec![FieldError::new(field, message)]);
            }
        }
        let (schedule, mut problems) = (schedule.trim(), Problems::default());
        let prefixed = ["CRON_TZ=", "TZ="].iter().find_map(|it| schedule.strip_prefix(it));
        let (zone, pattern) = match prefixed.and_then(|it| it.split_once(char::is_whitespace)) {
            Some((name, pattern)) if timezone.is_empty() => {
                (problems.check(SCHEDULE, zone(name)), pattern)
            }
            Some((_, pattern)) => {
                problems.add(TIMEZONE, "cannot stand beside the zone in `spec.schedule`");
                (None, pattern)
            }
            None => (problems.check(TIMEZONE, zone(timezone)), schedule),
        };
        let parsed = problems.check(SCHEDULE, cron(pattern)).zip(zone);
        problems.finish(())?;
        parsed.map(|(cron, zone)| Self { cron, zone }).ok_or_else(Vec::new)
    }

    /// The ticks after `time`, earliest first. A schedule for 31 February has none.
    pub fn after(&self, time: u64) -> impl Iterator<Item = u64> + use<> {
        self.ticks(time, false, Direction::Forward)
    }

    /// The ticks at or before `time`, latest first.
    pub fn up_to(&self, time: u64) -> impl Iterator<Item = u64> + use<> {
        self.ticks(time, true, Direction::Backward)
    }

    fn ticks(
        &self,
        time: u64,
        inclusive: bool,
        direction: Direction,
    ) -> impl Iterator<Item = u64> + use<> {
        let start = i64::try_from(time).ok().and_then(|it| Timestamp::from_second(it).ok());
        let ticks = start.map(|start| {
            let start = ZonedDateTime::new(start, self.zone.clone());
            CronIterator::new(self.cron.clone(), start, inclusive, direction)
        });
        ticks.into_iter().flatten().map_while(|it| it.timestamp().as_second().try_into().ok())
    }
}

fn zone(name: &str) -> Result<TimeZone, String> {
    match name {
        // `Local` is Go's name for the machine's zone, which in a container is UTC.
        "" | "Local" => Ok(TimeZone::UTC),
        _ => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            format!("{name:?} is not an IANA time zone, such as `Europe/Oslo` or `UTC`")
        }),
    }
}

fn cron(pattern: &str) -> Result<Cron, String> {
    if pattern.contains("@every") {
        return Err("cannot use `@every`; write steps, such as `*/5 * * * *`".into());
    }
    let fields = pattern.replace('?', "*");
    // Whether a day field is restricted decides how the two combine. In Knative one that holds a
    // whole wildcard anywhere is not.
    let fields = Vec::from_iter(fields.split_whitespace().map(|field| {
        if field.split(',').any(|it| matches!(it, "*" | "*/1")) { "*" } else { field }
    }));
    let is_named = pattern.trim().starts_with('@');
    let mut words = pattern.split(|c: char| !c.is_alphabetic());
    if !is_named && (pattern.contains(['#', '+']) || words.any(|it| !matches!(it.len(), 0 | 3))) {
        return Err(format!("{pattern:?} may have only numbers, names such as `MON`, and `*?,-/`"));
    }
    if !is_named && !(5..=6).contains(&fields.len()) {
        return Err(format!("{pattern:?} needs five fields, or six with the seconds first"));
    }
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(&fields.join(" ")).map_err(|error| format!("{pattern:?}: {error}"))
}
