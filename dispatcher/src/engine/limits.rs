//! `max-in-flight` and `rate-limit`, of which each replica holds a share.

use switchyard_delivery::clock::Millis;
use switchyard_model::Delivery;

use super::gate::NotBefore;
use super::leaky_bucket::LeakyBucket;

/// A rate is shared in this many parts.
pub(crate) const RATE_PARTS: u32 = 1_000;
/// Timers fire late, so a fast rate may make up for this many seconds at once.
const RATE_SLACK: f64 = 0.005;

/// What this replica has of a Trigger's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) in_flight: u32,
    pub(crate) rate_parts: u32,
    pub(crate) until: Millis,
}

/// What it would have of one of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub(crate) total: u32,
    pub(crate) want: u32,
    pub(crate) using: u32,
}

/// A limit that is not set has no need.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub(crate) in_flight: Option<Need>,
    pub(crate) rate: Option<Need>,
}

#[derive(Default)]
pub(super) struct Limits {
    /// `None` while no lease is held or asked for.
    share: Option<Share>,
    /// Requests made and not yet paid for. It drains only by the share held, so replicas together
    /// never exceed the rate, however the shares move.
    requests: LeakyBucket,
}

impl Limits {
    pub(super) fn lacks_lease(&self, delivery: &Delivery) -> bool {
        self.share.is_none() && (delivery.max_in_flight.is_some() || delivery.interval.is_some())
    }

    /// Notes that a lease has been asked for. Returns whether it had not been yet.
    pub(super) fn await_lease(&mut self) -> bool {
        self.share.replace(Share::default()).is_none()
    }

    pub(super) fn set_share(
        &mut self,
        share: Option<Share>,
        delivery: Option<&Delivery>,
        now: Millis,
    ) {
        self.requests.level(delivery.map_or(0.0, |delivery| self.rate(delivery, now)), now);
        self.share = share;
    }

    pub(super) fn check(
        &mut self,
        delivery: &Delivery,
        in_flight: usize,
        now: Millis,
    ) -> Result<(), NotBefore> {
        let share = self.valid_share(now);
        if delivery
            .max_in_flight
            .is_some_and(|most| in_flight >= most.min(share.in_flight) as usize)
        {
            return Err(None);
        }
        if delivery.interval.is_none() {
            return Ok(());
        }
        let rate = self.rate(delivery, now);
        match self.requests.down_to(rate * RATE_SLACK, rate, now) {
            _ if rate == 0.0 => Err(None),
            Some(at) => Err(Some(at)),
            None => Ok(()),
        }
    }

    pub(super) fn count_request(&mut self, delivery: &Delivery, now: Millis) {
        if delivery.interval.is_some() {
            let level = self.requests.level(self.rate(delivery, now), now);
            self.requests.set(level + 1.0);
        }
    }

    pub(super) fn demand(
        &mut self,
        delivery: &Delivery,
        in_flight: usize,
        ready: usize,
        now: Millis,
    ) -> Demand {
        let units = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let owes = self.requests.level(self.rate(delivery, now), now) > 0.0;
        Demand {
            in_flight: delivery.max_in_flight.map(|total| Need {
                total,
                want: units(in_flight + ready).min(total),
                using: units(in_flight),
            }),
            rate: delivery.interval.map(|_| Need {
                total: RATE_PARTS,
                want: if owes || ready > 0 { RATE_PARTS } else { 0 },
                using: 0,
            }),
        }
    }

    fn valid_share(&self, now: Millis) -> Share {
        self.share.filter(|share| now < share.until).unwrap_or_default()
    }

    /// Requests a second.
    fn rate(&self, delivery: &Delivery, now: Millis) -> f64 {
        let part = f64::from(self.valid_share(now).rate_parts) / f64::from(RATE_PARTS);
        delivery.interval.map_or(0.0, |interval| part / interval.as_secs_f64().max(1e-9))
    }
}
