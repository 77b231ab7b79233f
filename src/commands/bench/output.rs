//! Where a run's progress and its report go.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use switchyard_bench::{Progress, Report, plot};

use crate::client::output::{Output, remark};

/// Wipes the terminal's line from the cursor on.
const WIPE: &str = "\x1b[K";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Also write the report to this file, as JSON.
    #[arg(long, env = "SWITCHYARD_JSON", value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write an SVG plot of latency by percentile.
    #[arg(long, env = "SWITCHYARD_PLOT", value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Write an SVG plot of rate, p99 and the memory of --pid, second by second.
    #[arg(long, env = "SWITCHYARD_PLOT_SERIES", value_name = "FILE")]
    plot_series: Option<PathBuf>,
    /// Show no progress.
    #[arg(long, env = "SWITCHYARD_QUIET")]
    quiet: bool,
}

impl Args {
    /// Finds a file that cannot be written before a long run, and changes none.
    pub(super) fn check(&self) -> Result<()> {
        for path in [&self.json, &self.plot, &self.plot_series].into_iter().flatten() {
            let existed = path.symlink_metadata().is_ok();
            File::options().append(true).create(true).open(path).with_context(|| cannot(path))?;
            if !existed {
                fs::remove_file(path).with_context(|| cannot(path))?;
            }
        }
        Ok(())
    }

    /// A terminal has one line that changes, and a log a line for each second.
    pub(super) fn on_progress(&self) -> fn(&Progress) {
        match (self.quiet, io::stderr().is_terminal()) {
            (true, _) => |_| {},
            (false, true) => |progress| overwrite(&progress.to_string()),
            (false, false) => |progress| remark(progress),
        }
    }

    pub(super) fn note(&self, line: impl Display) {
        if !self.quiet {
            self.end_progress();
            remark(line);
        }
    }

    pub(super) fn publish(
        &self,
        output: Output,
        report: &(impl Serialize + Display),
    ) -> Result<()> {
        self.end_progress();
        let json = serde_json::to_value(report)?;
        output.print(&json, |_| report.to_string())?;
        save(self.json.as_deref(), || Ok(format!("{json:#}\n")))
    }

    pub(super) fn conclude(&self, output: Output, report: &Report) -> Result<()> {
        self.publish(output, report)?;
        save(self.plot.as_deref(), || plot::percentiles(report))?;
        save(self.plot_series.as_deref(), || plot::series(report))?;
        match &report.void {
            Some(why) => bail!("the run is void: {why}"),
            None => Ok(()),
        }
    }

    pub(super) fn end_progress(&self) {
        if !self.quiet && io::stderr().is_terminal() {
            overwrite("");
        }
    }
}

fn overwrite(line: &str) {
    let _ = io::stderr().write_all(format!("\r{line}{WIPE}").as_bytes());
}

fn save(path: Option<&Path>, content: impl FnOnce() -> Result<String>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, content()?).with_context(|| cannot(path))
}

fn cannot(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
