//! Telling a deletion from a loss.

use std::collections::VecDeque;

use switchyard_model::Uid;

/// An older deletion whose route is still there counts as a loss, which is the safe mistake.
const MAX_DELETIONS: usize = 16_384;

/// The UIDs of the objects that this node last saw deleted.
#[derive(Default)]
pub(super) struct Deletions(pub(super) VecDeque<Uid>);

impl Deletions {
    pub(super) fn add(&mut self, uid: Uid) {
        if self.0.len() == MAX_DELETIONS {
            self.0.pop_front();
        }
        self.0.push_back(uid);
    }
}
