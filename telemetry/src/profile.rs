//! CPU profiles in pprof's format.

use pprof::protos::Message;
use pprof::{ProfilerGuard, ProfilerGuardBuilder};

/// Not a round number, so that it does not keep step with timers.
const SAMPLES_PER_SECOND: i32 = 99;
/// Unwinding from a signal that interrupts these may deadlock, so such samples are left out.
const UNSAFE_TO_UNWIND: [&str; 4] = ["libc", "libgcc", "pthread", "vdso"];

/// Samples until it is dropped. A process can have one at a time. Its calls block.
pub struct Profiler(ProfilerGuard<'static>);

impl Profiler {
    pub fn start() -> Result<Self, String> {
        let builder = ProfilerGuardBuilder::default().frequency(SAMPLES_PER_SECOND);
        builder.blocklist(&UNSAFE_TO_UNWIND).build().map(Self).map_err(|error| match error {
            pprof::Error::CreatingError => {
                "the profiler needs a temporary folder that it can write to (TMPDIR)".into()
            }
            error => format!("cannot start the profiler: {error}"),
        })
    }

    pub fn finish(self) -> Result<Vec<u8>, String> {
        let profile = self.0.report().build().and_then(|report| report.pprof());
        profile.map(|it| it.encode_to_vec()).map_err(|why| format!("cannot make a profile: {why}"))
    }
}
