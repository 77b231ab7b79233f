//! CPU time and memory of process trees, from Linux's /proc.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use anyhow::{Context, Result, ensure};

#[derive(Default)]
pub(crate) struct Sample {
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_resident_bytes: u64,
}

#[derive(Debug, PartialEq)]
struct Process {
    parent: u32,
    /// User and system time, with that of children which have ended.
    ticks: u64,
}

/// Adds up the given processes and their descendants, each once.
pub(crate) fn sample(pids: &[u32]) -> Result<Sample> {
    if pids.is_empty() {
        return Ok(Sample::default());
    }
    let processes = all_processes()?;
    for pid in pids {
        ensure!(processes.contains_key(pid), "there is no process {pid} to measure");
    }
    let family = with_descendants(pids, &processes);
    let ticks: u64 = family.iter().map(|pid| processes[pid].ticks).sum();
    Ok(Sample {
        cpu_seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        peak_resident_bytes: family.into_iter().filter_map(peak_resident_bytes).sum(),
    })
}

fn all_processes() -> Result<HashMap<u32, Process>> {
    let entries = fs::read_dir("/proc").context("measuring a process needs Linux's /proc")?;
    let process = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        Some((pid, parse_stat(&String::from_utf8_lossy(&stat))?))
    };
    Ok(entries.flatten().filter_map(process).collect())
}

fn parse_stat(stat: &str) -> Option<Process> {
    // The program's name comes before, and may hold spaces and parentheses.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let times = fields.get(11..15)?.iter().map(|field| field.parse::<u64>().ok());
    Some(Process { parent: fields.get(1)?.parse().ok()?, ticks: times.sum::<Option<u64>>()? })
}

fn with_descendants(roots: &[u32], processes: &HashMap<u32, Process>) -> BTreeSet<u32> {
    let mut family = BTreeSet::new();
    let mut unvisited = roots.to_vec();
    while let Some(pid) = unvisited.pop() {
        if family.insert(pid) {
            let children = processes.iter().filter(|(_, process)| process.parent == pid);
            unvisited.extend(children.map(|(child, _)| child));
        }
    }
    family
}

fn peak_resident_bytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_parentheses_does_not_shift_the_fields() {
        let stat = "42 (a) b (c) S 7 42 42 0 -1 4194304 90 0 0 0 1000 200 30 4 20 0 1 0";
        assert_eq!(parse_stat(stat), Some(Process { parent: 7, ticks: 1234 }));
        assert_eq!(parse_stat("42 (a) S 7"), None);
    }

    #[test]
    fn descendants_are_counted_once() {
        let processes = [(1, 0), (2, 1), (3, 2), (4, 3), (5, 1)]
            .map(|(pid, parent)| (pid, Process { parent, ticks: 0 }));
        assert_eq!(with_descendants(&[2, 3], &processes.into()), [2, 3, 4].into());
    }
}
