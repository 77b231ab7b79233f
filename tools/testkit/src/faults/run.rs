//! The course of every run: load, faults in a seeded order, the drain, and the report.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::time::Instant;

use super::Report;
use super::load::Load;
use super::tally::SENDERS;
use crate::process::Installation;

/// No fault follows another until this many more events are accepted.
const EVENTS_BETWEEN_FAULTS: u64 = SENDERS as u64;
/// The share of faults that do not wait for the backlog of the one before.
const HASTY_SHARE: f32 = 0.3;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The run fails unless at least this many events are accepted.
    pub events: u64,
    pub faults: usize,
    /// The most events to send in a second; at least 1.
    pub rate: u32,
    /// Decides the faults, their order and their victims. Timing is up to the machine.
    pub seed: u64,
}

/// Something to break.
pub(super) trait Subject {
    type Fault: Copy;

    fn name(fault: Self::Fault) -> &'static str;

    /// Injects the fault and ends it.
    async fn suffer(&mut self, fault: Self::Fault, load: &Load, rng: &mut Rng) -> Result<()>;
}

pub(super) struct Run {
    pub(super) load: Load,
    plan: Plan,
    faults: BTreeMap<&'static str, usize>,
    started: Instant,
}

impl Run {
    pub(super) fn new(load: Load, plan: Plan) -> Self {
        Self { load, plan, faults: BTreeMap::new(), started: Instant::now() }
    }

    /// Spreads the plan's faults over its events, taking from `kinds` in turn before shuffling.
    pub(super) async fn inject<S: Subject>(
        &mut self,
        subject: &mut S,
        kinds: &[S::Fault],
    ) -> Result<()> {
        let Plan { events, faults, seed, .. } = self.plan;
        let mut rng = Rng::with_seed(seed);
        let mut deck: Vec<_> = kinds.iter().copied().cycle().take(faults).collect();
        rng.shuffle(&mut deck);
        for (number, fault) in (1..).zip(deck) {
            self.load.wait_accepted(events * number / (faults as u64 + 1)).await?;
            *self.faults.entry(S::name(fault)).or_default() += 1;
            let round = async {
                subject.suffer(fault, &self.load, &mut rng.fork()).await?;
                self.load.release();
                self.load.wait_more_accepted(EVENTS_BETWEEN_FAULTS).await?;
                if rng.f32() < HASTY_SHARE { Ok(()) } else { self.load.wait_delivered().await }
            };
            round.await.with_context(|| format!("fault {number} ({})", S::name(fault)))?;
        }
        self.load.wait_accepted(events).await
    }

    /// Drains, unless the run has already failed, and compares.
    pub(super) async fn finish(
        mut self,
        name: &'static str,
        site: &Installation,
        outcome: Result<()>,
    ) -> Report {
        let drained = async {
            outcome?;
            self.load.drain().await?;
            let panics = site.log_excerpt("panicked at");
            ensure!(panics.is_empty(), "a process panicked:\n{panics}");
            Ok(())
        };
        let failure = drained.await.err();
        let mut report = self.load.tally.lock().report();
        if let Some(error) = failure {
            let seed = self.plan.seed;
            report.problems.push(format!("seed {seed}: {error:#}\n{}", site.log_excerpt("")));
        }
        Report { name, faults: self.faults, elapsed: self.started.elapsed(), ..report }
    }
}
