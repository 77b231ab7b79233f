//! The threads that carry events, apart from those of the control plane so that a burst of
//! resource changes never delays a delivery.

use std::io;
use std::num::NonZero;

use tokio::runtime::{Builder, Handle, Runtime};

pub(super) struct EventThreads {
    pub(super) handle: Handle,
    runtime: Option<Runtime>,
}

impl EventThreads {
    pub(super) fn start(count: Option<u16>) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        // Syncs, Kafka's clients and the control plane need a core too, and a thread that has to
        // share one mostly passes work back and forth.
        let usual = (cores - 1).max(1);
        let runtime = Builder::new_multi_thread()
            .worker_threads(count.map_or(usual, usize::from))
            .thread_name("events")
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for EventThreads {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which the caller's runtime does not allow.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
