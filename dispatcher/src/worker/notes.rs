//! Keeping other clients' notes from the engine.

use futures_util::FutureExt;
use switchyard_storage::Found;

use super::Worker;
use super::errands::{Head, News};

impl Worker {
    /// Starts an errand that reads the log. What it brings has only the notes that we wrote.
    pub(super) fn start_read(&mut self, reading: impl Future<Output = News> + Send + 'static) {
        let (broker, routes) = (self.engine.broker().clone(), self.services.routes.clone());
        let screened = reading.map(move |mut news| {
            if let News::Head(Head { tenure, found: Some(Found::Records(batch)), .. })
            | News::Read { tenure, batch: Ok(batch) } = &mut news
            {
                // A read at the head can wait for longer than a key lasts.
                let table = routes.current();
                if let Some(key) = &table.brokers().get(&broker.uid).unwrap_or(&broker).note_key {
                    key.screen(tenure.partition, batch);
                }
            }
            news
        });
        self.errands.push(screened.boxed());
    }
}
