//! Keeping other clients' notes from the engine.

use futures_util::FutureExt;
use switchyard_storage::Found;

use super::Worker;
use super::errands::{Head, News};

impl Worker {
    /// Starts an errand that reads the log. What it brings has only the notes that we wrote.
    pub(super) fn start_read(&mut self, reading: impl Future<Output = News> + Send + 'static) {
        let broker = self.engine.broker().clone();
        let screened = reading.map(move |mut news| {
            if let News::Head(Head { tenure, found: Some(Found::Records(batch)), .. })
            | News::Read { tenure, batch: Ok(batch) } = &mut news
                && let Some(key) = &broker.note_key
            {
                key.screen(tenure.partition, batch);
            }
            news
        });
        self.errands.push(screened.boxed());
    }
}
