//! Room for the descriptors of many connections.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// They take 8 bytes each in the kernel's table.
const EXPECTED: u64 = 16 * 1024;

/// Raises the usual soft limit of 1,024, which is too low, and grows the table at once. Linux would
/// otherwise double it as connections come, and each time stop the thread for tens of milliseconds.
pub(crate) fn make_room() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(EXPECTED);
    drop(fcntl_dupfd_cloexec(std::io::stderr(), allowed.min(EXPECTED) as i32 - 1));
}
