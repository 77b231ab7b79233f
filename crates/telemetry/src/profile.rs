//! CPU profiles in pprof's format.

use pprof::protos::Message;
use pprof::{Frames, ProfilerGuard, ProfilerGuardBuilder};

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
        let report = self.0.report().frames_post_processor(drop_own_frames).build();
        let profile = report.and_then(|report| report.pprof());
        profile.map(|it| it.encode_to_vec()).map_err(|why| format!("cannot make a profile: {why}"))
    }
}

/// The unwinder tops each stack, and would seem to take all the time.
fn drop_own_frames(stack: &mut Frames) {
    let is_own = |name: String| name.contains("backtrace::") || name.contains("pprof::");
    let own = stack.frames.iter().take_while(|frame| frame.iter().any(|it| is_own(it.name())));
    let own = own.count();
    stack.frames.drain(..own);
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn keep_busy() {
        (0..10_000_000_u64).for_each(|step| _ = black_box(step));
    }

    #[test]
    fn a_profile_shows_the_work_and_not_the_profiler() {
        let profiler = Profiler::start().unwrap();
        let has_sampled_the_work = || {
            let report = profiler.0.report().build().unwrap();
            let mut symbols = report.data.keys().flat_map(|stack| stack.frames.iter().flatten());
            symbols.any(|symbol| symbol.name().contains("keep_busy"))
        };
        while !has_sampled_the_work() {
            keep_busy();
        }
        let profile = pprof::protos::Profile::decode(&*profiler.finish().unwrap()).unwrap();
        let has = |name| profile.string_table.iter().any(|text| text.contains(name));
        assert!(has("keep_busy") && !has("perf_signal_handler"), "{:?}", profile.string_table);
    }
}
