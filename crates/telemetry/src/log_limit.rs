//! Keeps any one statement from flooding the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::Throttle;

/// For each statement, in a [`Throttle::PERIOD`].
const MAX_LINES: u32 = 200;

/// The map is as large as the code has log statements.
#[derive(Clone, Default)]
pub(crate) struct Limit(Arc<Mutex<HashMap<Identifier, Statement>>>);

struct Statement {
    /// Its file and line.
    name: &'static str,
    since: Instant,
    written: u32,
    dropped: u64,
}

impl Limit {
    fn admits(&self, metadata: &Metadata<'static>, now: Instant) -> bool {
        let name = metadata.name().trim_start_matches("event ");
        let mut statements = self.0.lock();
        let new = Statement { name, since: now, written: 0, dropped: 0 };
        let statement = statements.entry(metadata.callsite()).or_insert(new);
        if now.duration_since(statement.since) >= Throttle::PERIOD {
            (statement.since, statement.written) = (now, 0);
        }
        let has_room = statement.written < MAX_LINES;
        statement.written += u32::from(has_room);
        statement.dropped += u64::from(!has_room);
        has_room
    }

    pub(crate) fn report(&self) {
        // Logging takes the lock too.
        let counts: Vec<_> = (self.0.lock().values_mut())
            .map(|it| (it.name, std::mem::take(&mut it.dropped)))
            .collect();
        for (statement, dropped) in counts.into_iter().filter(|&(_, dropped)| dropped > 0) {
            tracing::warn!(statement, dropped, "log lines came too fast and were left out");
        }
    }
}

impl<S: Subscriber> Layer<S> for Limit {
    /// Whoever turns debugging on wants every line.
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        *event.metadata().level() > Level::INFO || self.admits(event.metadata(), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};

    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted_and_hides_nothing_else() {
        let (mut reader, writer) = io::pipe().unwrap();
        let lines = tracing_subscriber::fmt::layer().with_ansi(false).without_time();
        let limit = Limit::default();
        let logs = tracing_subscriber::registry().with(limit.clone());
        tracing::subscriber::with_default(logs.with(lines.with_writer(Arc::new(writer))), || {
            let flood = || (0..MAX_LINES + 7).for_each(|_| tracing::warn!("flood"));
            flood();
            tracing::warn!("other");
            limit.report();
            limit.report();
            limit.0.lock().values_mut().for_each(|it| it.since -= Throttle::PERIOD);
            flood();
        });
        let mut log = String::new();
        reader.read_to_string(&mut log).unwrap();
        let count = |text| log.matches(text).count();
        assert_eq!((count("flood"), count("other")), (2 * MAX_LINES as usize, 1));
        assert_eq!((count("dropped="), count("dropped=7")), (1, 1));
    }
}
