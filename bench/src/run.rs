//! One run: warm up, measure, wait for what is still on its way, and report.

use std::future::ready;
use std::net::TcpListener;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::{StatusCode, Uri};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, sleep_until, timeout_at};

use crate::ids::Ids;
use crate::plan::{Load, MAX_OUTSTANDING, Plan};
use crate::report::{Latency, Report, Usage};
use crate::sender::Sender;
use crate::subscriber::Delivery;
use crate::thread::on_own_thread;
use crate::tracker::Tracker;
use crate::{load, subscriber, usage};

/// One error voids a run; this many end it early.
const MAX_ERRORS: u64 = 1_000;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Sends the plan's load to a Broker whose Triggers deliver to `listener`.
///
/// The sender and the subscriber share one thread of their own, so they never wake each other
/// across cores. Dropping the future stops them.
pub async fn run(plan: Plan, url: Uri, listener: TcpListener) -> Result<Report> {
    plan.check()?;
    on_own_thread("bench", execute(plan, url, listener)).await
}

async fn execute(plan: Plan, url: Uri, listener: TcpListener) -> Result<Report> {
    let start = Instant::now();
    let measured = start + plan.warm_up..start + plan.warm_up + plan.duration;
    let run = Arc::new(Run::new(plan, measured.clone()));
    let sender = Sender::new(run.clone(), url)?;

    let mut readings = Vec::new();
    let whole_run = async {
        let sending = async {
            run.send_and_drain(sender, start..measured.end).await;
            Ok(())
        };
        let reading = async {
            for time in [measured.start, measured.end] {
                sleep_until(time.into()).await;
                readings.push(run.read().await?);
            }
            anyhow::Ok(())
        };
        tokio::try_join!(sending, reading).map(drop)
    };
    let receiver = run.clone();
    let answer = move |delivery| {
        receiver.delivered(&delivery);
        ready(StatusCode::ACCEPTED)
    };
    tokio::select! {
        result = whole_run => result?,
        Err(error) = subscriber::serve(listener, answer) => return Err(error),
        () = run.until(|tracker| tracker.error_count() >= MAX_ERRORS) => {}
    }
    let last = run.read().await?;
    Ok(run.report(readings.first().unwrap_or(&last), readings.get(1).unwrap_or(&last), &last))
}

/// What the sender and the subscriber share.
pub(crate) struct Run {
    pub(crate) plan: Plan,
    pub(crate) tracker: Mutex<Tracker>,
    pub(crate) ids: Ids,
    /// One permit is taken for each event until it is finished.
    window: Semaphore,
}

/// The counters at one moment.
struct Reading {
    time: Instant,
    completed: u64,
    usage: usage::Sample,
}

impl Run {
    fn new(plan: Plan, measured: Range<Instant>) -> Self {
        let window = match plan.load {
            Load::ConstantRate { .. } => MAX_OUTSTANDING,
            Load::ClosedLoop { window, .. } => window,
        };
        Self {
            tracker: Mutex::new(Tracker::new(plan.routing, measured)),
            ids: Ids::new(),
            window: Semaphore::new(window as usize),
            plan,
        }
    }

    pub(crate) async fn enter_window(&self) {
        if let Ok(permit) = self.window.acquire().await {
            permit.forget();
        }
    }

    pub(crate) fn accepted(&self, number: u64) {
        if self.tracker.lock().accepted(number, Instant::now()) {
            self.window.add_permits(1);
        }
    }

    pub(crate) fn refused(&self, number: u64, cause: String) {
        self.tracker.lock().refused(number, cause);
        self.window.add_permits(1);
    }

    fn delivered(&self, delivery: &Delivery) {
        // Other events, such as an earlier run's backlog, are taken and not counted.
        let Some(number) = delivery.id().and_then(|id| self.ids.number_of(id)) else { return };
        let mut tracker = self.tracker.lock();
        if delivery.data_bytes != self.plan.data_bytes {
            tracker.error("an event arrived with data of another size".into(), 1);
        }
        if tracker.delivered(number, delivery.path(), Instant::now()) {
            self.window.add_permits(1);
        }
    }

    async fn send_and_drain(self: &Arc<Self>, sender: Sender, time: Range<Instant>) {
        let deadline = (time.end + self.plan.drain).into();
        if timeout_at(deadline, load::generate(self, sender, time)).await.is_err() {
            self.tracker.lock().error("the Broker did not keep up with the load".into(), 1);
        }
        let _ = timeout_at(deadline, self.until(|tracker| tracker.outstanding() == 0)).await;
    }

    /// Looks only after a pause, in which requests that were just spawned begin.
    async fn until(&self, condition: impl Fn(&Tracker) -> bool) {
        loop {
            sleep(POLL_INTERVAL).await;
            if condition(&self.tracker.lock()) {
                return;
            }
        }
    }

    async fn read(&self) -> Result<Reading> {
        let pids = self.plan.pids.clone();
        let usage = tokio::task::spawn_blocking(move || usage::sample(&pids)).await??;
        Ok(Reading { time: Instant::now(), completed: self.tracker.lock().completed, usage })
    }

    fn report(&self, from: &Reading, to: &Reading, last: &Reading) -> Report {
        let seconds = (to.time - from.time).as_secs_f64();
        let per_second = |amount: f64| if seconds > 0.0 { amount / seconds } else { 0.0 };
        let events = (to.completed - from.completed) as f64;
        let cpu_seconds = (to.usage.cpu_seconds - from.usage.cpu_seconds).max(0.0);
        let per_event = (events > 0.0).then(|| cpu_seconds * 1e6 / events);
        let usage = (!self.plan.pids.is_empty()).then(|| Usage {
            cores: per_second(cpu_seconds),
            cpu_micros_per_event: per_event,
            cpu_micros_per_delivery: per_event
                .map(|micros| micros / self.plan.routing.fan_out as f64),
            peak_resident_bytes: last.usage.peak_resident_bytes.max(to.usage.peak_resident_bytes),
        });
        let mut tracker = self.tracker.lock();
        Report {
            seconds,
            events_per_second: per_second(events),
            counts: tracker.close(),
            error_causes: tracker.errors.clone(),
            accept_millis: Latency::in_millis(&tracker.accept_micros),
            delivery_millis: Latency::in_millis(&tracker.delivery_micros),
            usage,
            ready_seconds: None,
            neighbour_requests: None,
        }
    }
}
