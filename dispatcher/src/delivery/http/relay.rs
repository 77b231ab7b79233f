//! The waker of an HTTP/1.1 connection, which passes from task to task.
//!
//! hyper's two halves signal each other through channels. With both in one task, each signal would
//! put that task back in the scheduler's queue and rouse another thread; the relay polls again on
//! the spot instead. It also keeps an idle connection from holding on to its last task's memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// Polls in a row before other tasks get a turn.
const MAX_POLLS: usize = 8;

const QUIET: u8 = 0;
const AWAITED: u8 = 1;
const WOKEN: u8 = 2;

pub(super) struct Relay {
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == AWAITED {
            self.task.wake();
        }
    }
}

impl Relay {
    pub(super) fn new() -> Self {
        let signal = Arc::<Signal>::default();
        Self { waker: signal.clone().into(), signal }
    }

    /// Polls `step` until it is ready or waits for something outside.
    pub(super) fn poll<T>(
        &self,
        task: &Waker,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..MAX_POLLS {
            self.signal.state.swap(QUIET, AcqRel);
            if let Poll::Ready(value) = step(&mut Context::from_waker(&self.waker)) {
                return Poll::Ready(value);
            }
            self.signal.task.register(task);
            if self.signal.state.compare_exchange(QUIET, AWAITED, AcqRel, Acquire).is_ok() {
                return Poll::Pending;
            }
        }
        task.wake_by_ref();
        Poll::Pending
    }

    /// Whether anything has happened since the last poll began.
    pub(super) fn was_woken(&self) -> bool {
        self.signal.state.load(Acquire) == WOKEN
    }

    pub(super) fn forget_task(&self) {
        self.signal.task.take();
    }
}
