//! A child process whose output goes to files, and that never outlives its handle.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use switchyard_conformance::eventually;

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
    /// How long it may take to stop on SIGTERM when dropped, before it is killed.
    grace: Option<Duration>,
}

/// What a finished process left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// Output goes to `stem` with the extensions `out` and `log`.
    pub fn spawn(command: &mut Command, stem: &Path) -> Result<Self> {
        let (stdout, stderr) = (stem.with_extension("out"), stem.with_extension("log"));
        let child = command
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?)
            .spawn()
            .with_context(|| format!("starting {:?}", command.get_program()))?;
        Ok(Self { child, stdout, stderr, grace: None })
    }

    /// For a program with children of its own, which SIGKILL would leave behind.
    pub fn with_grace(mut self, grace: Duration) -> Self {
        self.grace = Some(grace);
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// The sockets that it holds, each as `socket:[INODE]`. Linux only.
    pub fn sockets(&self) -> Result<BTreeSet<String>> {
        let files = fs::read_dir(format!("/proc/{}/fd", self.id()))?.flatten();
        let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
        let names = targets.map(|target| target.to_string_lossy().into_owned());
        Ok(names.filter(|name| name.starts_with("socket:")).collect())
    }

    /// How many connections it has to an IPv4 address's port, as the kernel sees it.
    pub fn connections_to(&self, address: &str) -> Result<usize> {
        let port: u16 = address.rsplit_once(':').context("no port")?.1.parse()?;
        let (held, port) = (self.sockets()?, format!(":{port:04X}"));
        let table = fs::read_to_string(format!("/proc/{}/net/tcp", self.id()))?;
        let sockets = table.lines().filter_map(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let (remote, inode) = (columns.get(2)?, columns.get(9)?);
            remote.ends_with(&port).then(|| format!("socket:[{inode}]"))
        });
        Ok(sockets.collect::<BTreeSet<_>>().intersection(&held).count())
    }

    /// Waits for a whole line of either stream that contains `text`, and returns what follows it.
    pub async fn wait_line(&mut self, text: &str) -> Result<String> {
        let found = eventually(&format!("a line with {text:?}"), async || {
            let exit = self.child.try_wait()?;
            let output = self.stdout() + &self.stderr();
            let rest = output.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            match (rest, exit) {
                (Some((rest, _)), _) => Ok(Ok(rest.trim().to_owned())),
                (None, Some(status)) => Ok(Err(status)),
                (None, None) => bail!("it printed {:?}", self.stdout()),
            }
        })
        .await?;
        found.map_err(|status| anyhow::anyhow!("{status} before {text:?}: {}", self.stderr()))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the id may belong to another process.
        if let Some(status) = self.child.try_wait()? {
            bail!("the process had already ended: {status}");
        }
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub async fn finish(mut self) -> Result<Output> {
        let status = eventually("the process to end", async || {
            self.child.try_wait()?.context("it still runs")
        })
        .await?;
        Ok(Output { status, stdout: self.stdout(), stderr: self.stderr() })
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(mut self) -> Result<Output> {
        self.signal(Signal::TERM)?;
        self.finish().await
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(mut self) -> Result<Output> {
        self.signal(Signal::KILL)?;
        self.finish().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // All are harmless once the child has been reaped.
        let _ = self.signal(Signal::CONT);
        if let Some(grace) = self.grace
            && self.signal(Signal::TERM).is_ok()
        {
            let deadline = Instant::now() + grace;
            while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    /// Expects exit code 0, and returns the standard output.
    pub fn expect_success(self) -> Result<String> {
        ensure!(self.status.success(), "{}: {}{}", self.status, self.stdout, self.stderr);
        Ok(self.stdout)
    }

    /// Expects an orderly failure whose message has all these parts.
    pub fn expect_failure(self, parts: &[&str]) -> Result<()> {
        let Self { status, stdout, stderr } = self;
        let orderly = status.code().is_some_and(|code| code != 0) && !stderr.contains("panicked");
        ensure!(orderly, "expected a refusal, got {status}: {stdout}{stderr}");
        for part in parts {
            ensure!(stderr.contains(part), "the error does not name {part:?}: {stderr}");
        }
        Ok(())
    }
}

pub(super) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
