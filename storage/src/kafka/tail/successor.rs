//! Makes a consumer ready to take over, while the present one works on.

use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Instant;

use crate::kafka::config::REPLACEMENT_PAUSE;
use crate::kafka::ffi::Fetcher;
use crate::kafka::settings::ClientSettings;

pub(super) struct Successor {
    settings: ClientSettings,
    /// When the latest try began, and where its result arrives.
    attempt: Option<(Instant, Receiver<Fetcher>)>,
}

impl Successor {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self { settings, attempt: None }
    }

    /// One that has connected, if that has been asked for before. It never waits.
    pub(super) fn take(&mut self) -> Option<Fetcher> {
        if let Some((began, result)) = &self.attempt
            && began.elapsed() < REPLACEMENT_PAUSE
        {
            return result.try_recv().ok();
        }
        let (settings, (ready, result)) = (self.settings.clone(), channel());
        let connect = move || drop(Fetcher::connected(&settings).map(|it| drop(ready.send(it))));
        // Without a thread this try fails, as it would without a connection.
        let _ = thread::Builder::new().name("kafka-call".into()).spawn(connect);
        self.attempt = Some((Instant::now(), result));
        None
    }
}
