//! The letters that a redrive has handed to a source, which has no log to copy them to.

use switchyard_event::Event;
use switchyard_model::Offset;
use switchyard_storage::{Result, Storage};

use super::mark::{Mark, Step};
use super::walk::Store;

/// A crash repeats at most this many.
const PORTION: usize = 32;

pub struct Queue<'a>(Store<'a>);

impl<'a> Queue<'a> {
    pub fn new(storage: &'a dyn Storage, log: &'a str) -> Self {
        Self(Store::new(storage, log))
    }

    /// The oldest few. They come again until they are settled.
    pub async fn peek(&self) -> Result<Vec<(Offset, Event)>> {
        let mut offsets = self.0.index().await?.queued().take(PORTION).collect();
        let letters = self.0.read(&mut offsets).await?;
        Ok(letters.iter().map(|letter| (letter.offset, letter.original())).collect())
    }

    pub async fn settle(&self, offsets: Vec<Offset>) -> Result<()> {
        self.0.mark(Mark { step: Step::Remove, offsets, job: None }).await
    }
}
