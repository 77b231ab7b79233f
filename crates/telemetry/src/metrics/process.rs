//! What every process reports of itself, under the names that Prometheus's clients use.

use std::fs;
use std::sync::{LazyLock, Once};
use std::time::SystemTime;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::reading::{Description, Kind};
use super::{Samples, compute, computed_gauge};

pub(super) static STARTED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

/// Those that come from /proc are absent on other systems.
pub fn declare_process_metrics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(declare);
}

fn declare() {
    LazyLock::force(&STARTED);
    computed_gauge("switchyard_build_info", "1, with the version.", &["version"], || {
        vec![(vec![env!("CARGO_PKG_VERSION").into()], 1.0)]
    });
    computed_gauge("process_start_time_seconds", "When the process started.", &[], || {
        one(STARTED.duration_since(SystemTime::UNIX_EPOCH).ok().map(|it| it.as_secs_f64()))
    });
    computed_gauge("process_resident_memory_bytes", "Resident memory.", &[], || {
        one(stat(&[RESIDENT_PAGES]).map(|pages| pages * page_size() as f64))
    });
    computed_gauge("process_open_fds", "Open files and sockets.", &[], || {
        one(fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64))
    });
    computed_gauge("process_max_fds", "The limit on open files and sockets.", &[], || {
        one(getrlimit(Resource::Nofile).current.map(|most| most as f64))
    });
    let cpu = Description::new("process_cpu_seconds_total", "CPU time used.", Kind::Counter, &[]);
    compute(cpu, || {
        one(stat(&[USER_TICKS, SYSTEM_TICKS]).map(|ticks| ticks / clock_ticks_per_second() as f64))
    });
}

fn one(value: Option<f64>) -> Samples {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

/// Fields of /proc/self/stat, counted from the one after the program's name.
const USER_TICKS: usize = 11;
const SYSTEM_TICKS: usize = 12;
const RESIDENT_PAGES: usize = 21;

fn stat(summed: &[usize]) -> Option<f64> {
    let line = fs::read_to_string("/proc/self/stat").ok()?;
    let fields: Vec<_> = line.rsplit_once(')')?.1.split_whitespace().collect();
    summed.iter().map(|&field| fields.get(field)?.parse::<f64>().ok()).sum()
}
