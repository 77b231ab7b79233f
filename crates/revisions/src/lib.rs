//! How the routing table gets from the controller to every process: as numbered revisions in a
//! ledger, which one writer appends to and all others follow.

mod follower;
mod format;
mod moves;
#[cfg(test)]
mod tests;
mod usage;
mod writer;

pub use follower::Routes;
pub use format::fuzz_revision;
pub use moves::{append_move, decode_move, open_moves};
pub use usage::{Full, Usage};
pub use writer::RevisionWriter;
