//! Makes a consumer ready to take over, while the present one works on.

use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Instant;

use crate::client::config::{REPLACEMENT_PAUSE, REQUEST_TIMEOUT};
use crate::client::diagnostics::warn;
use crate::client::ffi::Fetcher;
use crate::client::settings::ClientSettings;
use crate::client::threads::DropOffThread;

pub(super) struct Replacement {
    settings: ClientSettings,
    /// When the latest try began, and where its result arrives.
    attempt: Option<(Instant, DropOffThread<Receiver<Fetcher>>)>,
}

impl Replacement {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self { settings, attempt: None }
    }

    /// Ends a try that has had its time, and with it a consumer that was not needed after all.
    pub(super) fn expire(&mut self) {
        self.attempt.take_if(|(began, _)| began.elapsed() >= REPLACEMENT_PAUSE);
    }

    /// One that has connected, if that has been asked for before. It never waits.
    pub(super) fn take(&mut self) -> Option<Fetcher> {
        if let Some((_, result)) = &self.attempt {
            return result.try_recv().ok();
        }
        let (settings, (ready, result)) = (self.settings.clone(), channel());
        let connect = move || match settings.fetcher().and_then(|it| it.connected(REQUEST_TIMEOUT))
        {
            Ok(fetcher) => drop(ready.send(fetcher)),
            Err(error) => warn(format_args!("a consumer is not replaced yet: {error}")),
        };
        // Without a thread this try fails, as it would without a connection.
        let _ = thread::Builder::new().name("kafka-call".into()).spawn(connect);
        self.attempt = Some((Instant::now(), DropOffThread::new(result)));
        None
    }
}
