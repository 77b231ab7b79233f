//! The loop of one term as leader. It takes a batch from the work queue, works it out in memory,
//! commits one revision, and only then writes the statuses.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::FutureExt;
use switchyard_auth::tls::Authority;
use switchyard_resources::Kind;
use switchyard_revisions::Routes;
use switchyard_runtime::off_thread;
use switchyard_storage::{Result, Storage};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until};

use crate::config::ControlConfig;
use crate::kinds::{Kinds, row};
use crate::runtime::{Dependency, Resources, Runtime};
use crate::shared::context::{SharedState, Step};
use crate::shared::observability::reconcile_observability;
use crate::shared::trust::reconcile_trust;
use crate::shared::upgrade::Upgrade;

/// How many objects are reconciled for one revision.
const MAX_BATCH: usize = 256;

struct Reconciler {
    runtime: Runtime,
    shared: SharedState,
    kinds: Kinds,
    upgrade: Upgrade,
}

/// Reconciles until a revision or a status cannot be stored.
pub(crate) async fn run(
    resources: Arc<dyn Resources>,
    storage: Arc<dyn Storage>,
    routes: Routes,
    config: Arc<ControlConfig>,
) -> Result<()> {
    let mut authority = config.tls.authority.clone();
    let turn_of = |kind| row(kind).turn;
    let mut runtime =
        Runtime::take_over(resources, &*storage, routes.clone(), config, turn_of).await?;
    let kinds = Kinds::start(&mut runtime, &storage, routes).await?;
    let upgrade = Upgrade::start(&mut runtime, storage);
    let shared = SharedState::start(&mut runtime, row)?;
    let mut reconciler = Reconciler { runtime, shared, kinds, upgrade };
    reconciler.inherit()?;
    loop {
        reconciler.gather()?;
        if !reconciler.runtime.queue.is_empty() {
            // Checking a filter may take a while.
            reconciler = off_thread(|| reconciler.reconcile_batch()).await?;
        }
        reconciler.run_all(|| Step::FinishBatch)?;
        if reconciler.runtime.commit().await? {
            reconciler.run_all(|| Step::Stored)?;
            reconciler.runtime.write_statuses().await?;
        }
        reconciler.wait(&mut authority).await?;
    }
}

impl Reconciler {
    fn run(&mut self, kind: Kind, step: Step) -> Result<bool> {
        self.kinds.run(&mut self.runtime, &mut self.shared, kind, step)
    }

    fn run_all(&mut self, step: fn() -> Step<'static, 'static>) -> Result<()> {
        let mut kinds = Kind::ALL;
        kinds.sort_by_key(|kind| row(*kind).turn);
        kinds.into_iter().try_for_each(|kind| self.run(kind, step()).map(drop))
    }

    fn inherit(&mut self) -> Result<()> {
        self.run_all(|| Step::Inherit)?;
        self.queue_everything();
        self.follow_config_maps();
        Ok(())
    }

    /// Every object, and the place of every route, whose object may be gone.
    fn queue_everything(&mut self) {
        for kind in Kind::ALL {
            let routed = row(kind).routed(&self.runtime.table).into_iter().map(|it| it.key);
            for key in self.runtime.keys(kind, None).into_iter().chain(routed) {
                self.runtime.queue.push(key);
            }
        }
    }

    fn follow_config_maps(&mut self) {
        reconcile_trust(&mut self.runtime);
        reconcile_observability(&mut self.runtime);
    }

    /// Takes in changed objects, finished jobs and timers that have run out.
    fn gather(&mut self) -> Result<()> {
        let changed = self.runtime.store().changes().take();
        let system = &self.runtime.config.system_namespace;
        if changed.iter().any(|key| key.is_core("configmaps") && key.namespace() == system) {
            self.follow_config_maps();
        }
        for key in changed {
            let is_selective = key.kind().is_some_and(|kind| row(kind).wakes_dependents);
            if is_selective {
                self.runtime.queue.wake(&Dependency::Status(key.clone()));
            }
            if !is_selective || self.runtime.is_foreign(&key) {
                self.runtime.queue.wake(&Dependency::Object(key.clone()));
            }
            self.runtime.queue.push(key);
        }
        while let Some(taken) = unconstrained(self.next_job()).now_or_never() {
            taken?;
        }
        while let Some(key) = self.runtime.timers.pop_due()
            && let Some(kind) = key.kind()
        {
            self.run(kind, Step::Timer(key))?;
        }
        Ok(())
    }

    /// Waits for a job to finish, and takes in its outcome. Cancelling it loses nothing.
    async fn next_job(&mut self) -> Result<()> {
        poll_fn(|task| match self.poll_jobs(task) {
            Ok(false) => Poll::Pending,
            taken => Poll::Ready(taken.map(drop)),
        })
        .await
    }

    fn poll_jobs(&mut self, task: &mut task::Context) -> Result<bool> {
        if self.upgrade.poll(&mut self.runtime, task)? {
            self.queue_everything();
            return Ok(true);
        }
        for kind in Kind::ALL {
            if self.run(kind, Step::Poll(task))? {
                return Ok(true);
            }
        }
        self.shared.poll(&mut self.runtime, task)
    }

    fn reconcile_batch(mut self) -> Result<Self> {
        for _ in 0..MAX_BATCH {
            let Some((kind, key)) = self.runtime.queue.pop() else { break };
            self.run(kind, Step::Reconcile(&key))?;
        }
        Ok(self)
    }

    async fn wait(&mut self, authority: &mut Authority) -> Result<()> {
        if !self.runtime.queue.is_empty() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        let resources = self.runtime.store().clone();
        if self.runtime.is_idle() {
            resources.changes().all_taken_are_done();
        }
        let timer = self.runtime.timers.next();
        tokio::select! {
            () = resources.changes().announced() => {}
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            // Our own authority is in every address, and in the route of whatever refers to one.
            () = authority.changed() => self.queue_everything(),
            due = self.runtime.needs_resealing() => {
                due?;
                self.runtime.reseal().await?;
            }
            taken = self.next_job() => taken?,
        }
        Ok(())
    }
}
