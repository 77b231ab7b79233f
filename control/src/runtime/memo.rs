//! Reading a large input once, however many objects refer to it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Anything smaller is read again each time.
const MIN_BYTES: usize = 16 * 1024;
const MAX_ENTRIES: usize = 4;
const MAX_IDLE: Duration = Duration::from_secs(10);

/// What was made of the last few large inputs. It goes by their content, so it is never stale.
pub(crate) struct Memo<T>(Mutex<VecDeque<Entry<T>>>);

struct Entry<T> {
    input: Box<[u8]>,
    made: T,
    used: Instant,
}

impl<T: Clone> Memo<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `read` must depend on `input` alone.
    pub(crate) fn get(&self, input: &[u8], read: impl FnOnce() -> T) -> T {
        if input.len() < MIN_BYTES {
            return read();
        }
        let mut entries = self.0.lock();
        let known = entries.iter().position(|entry| *entry.input == *input);
        let entry = known.and_then(|at| entries.remove(at)).map(|it| (it.input, it.made));
        let (input, made) = entry.unwrap_or_else(|| (input.into(), read()));
        entries.truncate(MAX_ENTRIES - 1);
        entries.push_front(Entry { input, made: made.clone(), used: Instant::now() });
        made
    }

    pub(super) fn forget_idle(&self) {
        self.0.lock().retain(|entry| entry.used.elapsed() < MAX_IDLE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_input_is_read_once_while_it_is_among_the_last_few() {
        let (memo, mut reads) = (Memo::new(), Vec::new());
        for byte in [0, 1, 0, 2, 3, 4, 0, 1] {
            assert_eq!(memo.get(&[byte; MIN_BYTES], || (reads.push(byte), byte).1), byte);
        }
        assert_eq!(reads, [0, 1, 2, 3, 4, 1]);
    }
}
