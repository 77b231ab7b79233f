//! Reading request bodies within limits on size, time and the memory of all of them together.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::limits::{BODY_TIMEOUT, BUDGET_WAIT, SMALL_BODY};
use crate::rejection::Rejection;

/// The bytes that bodies may take between being read and being stored.
///
/// A small body pays as it arrives and never waits, so a stalled sender holds only what it sent.
/// A large one waits once, for all it may need, so half-read bodies cannot block each other.
pub(crate) struct Budget {
    small: Semaphore,
    large: Semaphore,
    large_total: usize,
    wait: Duration,
    body_timeout: Duration,
}

/// A body's share of the budget, returned on drop.
#[derive(Default)]
pub(crate) struct Share<'a> {
    permit: Option<SemaphorePermit<'a>>,
    is_large: bool,
}

impl Budget {
    pub(crate) fn new(small: usize, large: usize) -> Self {
        Self {
            small: Semaphore::new(small),
            large: Semaphore::new(large),
            large_total: large,
            wait: BUDGET_WAIT,
            body_timeout: BODY_TIMEOUT,
        }
    }

    /// Reads a whole body of at most `limit` bytes. One that comes in one piece is not copied.
    pub(crate) async fn read<B>(
        &self,
        body: &mut B,
        limit: usize,
    ) -> Result<(Bytes, Share<'_>), Rejection>
    where
        B: Body<Data = Bytes, Error: Display> + Unpin,
    {
        let most = match body.size_hint().exact().map(usize::try_from) {
            None => None,
            Some(Ok(declared)) if declared <= limit => Some(declared),
            Some(_) => return Err(Rejection::BodyTooLarge(limit)),
        };
        let mut share = Share::default();
        let mut buffer = Vec::new();
        if let Some(declared) = most.filter(|&declared| declared > SMALL_BODY) {
            share = self.wait_for(declared).await?;
            buffer.reserve_exact(declared);
        }
        let reading = self.collect(body, most.unwrap_or(limit), buffer, &mut share);
        let bytes =
            timeout(self.body_timeout, reading).await.map_err(|_| Rejection::BodyTimeout)??;
        share.shrink_to(bytes.len());
        Ok((bytes, share))
    }

    async fn collect<'a, B>(
        &'a self,
        body: &mut B,
        limit: usize,
        mut buffer: Vec<u8>,
        share: &mut Share<'a>,
    ) -> Result<Bytes, Rejection>
    where
        B: Body<Data = Bytes, Error: Display> + Unpin,
    {
        while let Some(chunk) = next_chunk(body).await? {
            let size = buffer.len() + chunk.len();
            if size > limit {
                return Err(Rejection::BodyTooLarge(limit));
            } else if size > SMALL_BODY && !share.is_large {
                *share = self.wait_for(limit).await?;
            } else if !share.is_large {
                let more = self.small.try_acquire_many(permits(chunk.len()));
                share.add(more.map_err(|_| Rejection::Busy)?);
            }
            if buffer.is_empty() && body.is_end_stream() {
                return Ok(chunk);
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(buffer.into())
    }

    /// A body larger than the whole budget takes all of it.
    async fn wait_for(&self, bytes: usize) -> Result<Share<'_>, Rejection> {
        let acquire = self.large.acquire_many(permits(bytes.min(self.large_total)));
        match timeout(self.wait, acquire).await {
            Ok(Ok(permit)) => Ok(Share { permit: Some(permit), is_large: true }),
            _ => Err(Rejection::Busy),
        }
    }
}

impl<'a> Share<'a> {
    fn add(&mut self, more: SemaphorePermit<'a>) {
        match &mut self.permit {
            Some(permit) => permit.merge(more),
            None => self.permit = Some(more),
        }
    }

    fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.permit
            && permit.num_permits() > bytes
        {
            drop(permit.split(permit.num_permits() - bytes));
        }
    }
}

fn permits(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

async fn next_chunk<B>(body: &mut B) -> Result<Option<Bytes>, Rejection>
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| Rejection::BodyBroken(error.to_string()))?;
        if let Ok(chunk) = frame.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

/// Reads and drops up to `limit` bytes. A client that sends everything before it reads would
/// otherwise meet a reset connection instead of the answer.
pub(crate) async fn discard<B>(mut body: B, limit: usize)
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    let mut dropped = 0_usize;
    while dropped <= limit
        && let Ok(Some(chunk)) = next_chunk(&mut body).await
    {
        dropped = dropped.saturating_add(chunk.len());
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;
    use std::pin::pin;

    use futures_util::{FutureExt, Stream, StreamExt, stream};
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;

    use super::*;

    const LARGE: usize = 4 * SMALL_BODY;

    fn declared(size: usize) -> Full<Bytes> {
        Full::new(vec![7; size].into())
    }

    fn chunked(
        sizes: impl Stream<Item = usize> + Unpin,
    ) -> impl Body<Data = Bytes, Error = Infallible> + Unpin {
        StreamBody::new(sizes.map(|size| Ok(Frame::data(Bytes::from(vec![7; size])))))
    }

    #[tokio::test]
    async fn the_limit_is_exact_with_and_without_a_length() {
        let budget = Budget::new(SMALL_BODY, LARGE);
        for limit in [10, SMALL_BODY, SMALL_BODY + 1, 2 * LARGE] {
            assert_eq!(budget.read(&mut declared(limit), limit).await.unwrap().0.len(), limit);
            let mut body = chunked(stream::iter([4, limit - 4]));
            assert_eq!(budget.read(&mut body, limit).await.unwrap().0, vec![7; limit]);

            let mut body = declared(limit + 1);
            assert!(matches!(budget.read(&mut body, limit).await, Err(Rejection::BodyTooLarge(_))));
            assert!(!body.is_end_stream(), "refused by its length alone");
            let mut body = chunked(stream::iter([4, limit - 3]).chain(stream::pending()));
            assert!(matches!(budget.read(&mut body, limit).await, Err(Rejection::BodyTooLarge(_))));
        }
        assert_eq!(budget.small.available_permits(), SMALL_BODY);
        assert_eq!(budget.large.available_permits(), LARGE);
    }

    #[tokio::test]
    async fn large_bodies_wait_their_turn_and_small_ones_pass() {
        let budget = Budget::new(SMALL_BODY, LARGE);
        let first = budget.read(&mut declared(LARGE), LARGE).await.unwrap();
        let mut body = declared(LARGE);
        let mut second = pin!(budget.read(&mut body, LARGE));
        assert!(second.as_mut().now_or_never().is_none());
        assert!(budget.read(&mut declared(100), LARGE).await.is_ok());
        drop(first);
        assert_eq!(second.await.unwrap().0.len(), LARGE);
    }

    #[tokio::test]
    async fn small_bodies_are_refused_while_their_budget_is_spent() {
        let budget = Budget::new(100, LARGE);
        let first = budget.read(&mut declared(60), LARGE).await.unwrap();
        assert!(matches!(budget.read(&mut declared(60), LARGE).await, Err(Rejection::Busy)));
        drop(first);
        assert!(budget.read(&mut declared(60), LARGE).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_without_a_length_keeps_only_what_it_used() {
        let budget = Budget::new(SMALL_BODY, LARGE);
        let mut body = chunked(stream::iter([SMALL_BODY, SMALL_BODY]));
        let _held = budget.read(&mut body, LARGE).await.unwrap();
        assert_eq!(budget.small.available_permits(), SMALL_BODY);
        assert_eq!(budget.large.available_permits(), LARGE - 2 * SMALL_BODY);
    }

    #[tokio::test]
    async fn waits_come_to_an_end() {
        let brief = Duration::from_millis(5);
        let budget = Budget { wait: brief, body_timeout: brief, ..Budget::new(SMALL_BODY, LARGE) };
        let mut stalled = chunked(stream::iter([1]).chain(stream::pending()));
        assert!(matches!(budget.read(&mut stalled, LARGE).await, Err(Rejection::BodyTimeout)));

        let _held = budget.read(&mut declared(LARGE), LARGE).await.unwrap();
        assert!(matches!(budget.read(&mut declared(LARGE), LARGE).await, Err(Rejection::Busy)));
    }

    #[tokio::test]
    async fn discarding_stops_at_its_limit() {
        let read = Cell::new(0);
        discard(chunked(stream::repeat(10).inspect(|size| read.set(read.get() + size))), 95).await;
        assert_eq!(read.get(), 100);
    }
}
