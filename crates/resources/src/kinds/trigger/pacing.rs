//! The Trigger annotations that say in what order, how fast and from where it delivers.

use std::time::Duration;

use jiff::Timestamp;

use crate::annotations::{Annotations, PARTITION_ORDER, boolean, number};
use crate::meta::annotation_path;
use crate::{IsoDuration, ObjectMeta};

pub const MAX_IN_FLIGHT: u32 = 100_000;
/// As many events as an ingress takes in one batch.
pub const MAX_BATCH_SIZE: u32 = 5_000;
const DEFAULT_BATCH_WAIT: Duration = Duration::from_millis(100);
const MAX_BATCH_WAIT: Duration = Duration::from_secs(3600);
const MIN_BACKOFF_MAX: Duration = Duration::from_millis(1);
/// In requests per second.
const MIN_RATE: f64 = 0.001;
const MAX_RATE: f64 = 1_000_000.0;

pub const PAUSED: &str = "switchyard.dev/paused";
pub(super) const START: &str = "switchyard.dev/start";
const KEY_ORDER: &str = "switchyard.dev/order";
const BATCH_SIZE: &str = "switchyard.dev/batch-size";
const BATCH_WAIT: &str = "switchyard.dev/batch-wait";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryOrder {
    #[default]
    Unordered,
    Partition,
    Key,
}

/// Where in its Broker's log a new Trigger begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartAt {
    #[default]
    Latest,
    Earliest,
    Time(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pacing {
    pub order: DeliveryOrder,
    pub start: StartAt,
    pub paused: bool,
    pub max_in_flight: Option<u32>,
    /// The time between requests that the rate limit comes to.
    pub interval: Option<Duration>,
    pub backoff_max: Option<Duration>,
    /// The most events in a request, and how long one waits for others.
    pub batch: Option<(u32, Duration)>,
    /// Requests say when their event was stored and read.
    pub timing: bool,
}

impl Pacing {
    /// Takes an invalid annotation for an absent one.
    pub fn lenient(metadata: &ObjectMeta) -> Self {
        Self::read(&mut Annotations::of(metadata))
    }

    pub(super) fn read(annotations: &mut Annotations) -> Self {
        Self {
            order: order(annotations),
            start: annotations.read(START, start).unwrap_or_default(),
            paused: annotations.read(PAUSED, boolean).unwrap_or_default(),
            max_in_flight: annotations
                .read("switchyard.dev/max-in-flight", |text| number(text, 1..=MAX_IN_FLIGHT)),
            interval: annotations.read("switchyard.dev/rate-limit", interval),
            backoff_max: annotations.read("switchyard.dev/backoff-max", backoff_max),
            batch: batch(annotations),
            timing: annotations.read("switchyard.dev/timing", boolean).unwrap_or_default(),
        }
    }
}

fn order(annotations: &mut Annotations) -> DeliveryOrder {
    let by_partition =
        annotations.read(PARTITION_ORDER, |text| match text.to_lowercase().as_str() {
            "unordered" => Ok(DeliveryOrder::Unordered),
            "ordered" => Ok(DeliveryOrder::Partition),
            _ => Err(format!("{text:?} is neither `unordered` nor `ordered`")),
        });
    let by_key = annotations.read(KEY_ORDER, |text| match text {
        "key" if by_partition == Some(DeliveryOrder::Partition) => {
            Err(format!("cannot stand beside `{PARTITION_ORDER}: ordered`; keep one of them"))
        }
        "key" => Ok(DeliveryOrder::Key),
        _ => Err(format!(
            "{text:?} is not `key`; for order per partition set `{PARTITION_ORDER}: ordered`"
        )),
    });
    by_key.or(by_partition).unwrap_or_default()
}

fn start(text: &str) -> Result<StartAt, String> {
    match text {
        "latest" => Ok(StartAt::Latest),
        "earliest" => Ok(StartAt::Earliest),
        _ => text.parse().map(StartAt::Time).map_err(|_| {
            format!(
                "{text:?} is not `latest`, `earliest` or an RFC 3339 time such as \
                 `2030-01-31T08:00:00Z`"
            )
        }),
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let rate = text.trim().parse().ok().filter(|rate| (MIN_RATE..=MAX_RATE).contains(rate));
    rate.map(|rate: f64| Duration::from_secs_f64(rate.recip())).ok_or_else(|| {
        format!("{text:?} is not a number of requests per second from {MIN_RATE} to {MAX_RATE}")
    })
}

fn backoff_max(text: &str) -> Result<Duration, String> {
    let cap = text.parse::<IsoDuration>()?.duration();
    if cap < MIN_BACKOFF_MAX {
        return Err(format!("{text:?} is shorter than the least cap, `PT0.001S`"));
    }
    Ok(cap)
}

fn batch(annotations: &mut Annotations) -> Option<(u32, Duration)> {
    let size = annotations.read(BATCH_SIZE, |text| number(text, 1..=MAX_BATCH_SIZE));
    let wait = annotations.read(BATCH_WAIT, |text| match text.parse::<IsoDuration>()?.duration() {
        wait if wait > MAX_BATCH_WAIT => Err(format!("{text:?} is longer than the limit, `PT1H`")),
        wait => Ok(wait),
    });
    if wait.is_some() && !annotations.has(BATCH_SIZE) {
        let message = format!("has no effect without `{BATCH_SIZE}`");
        annotations.problems.add(annotation_path(BATCH_WAIT), message);
    }
    Some((size?, wait.unwrap_or(DEFAULT_BATCH_WAIT)))
}
