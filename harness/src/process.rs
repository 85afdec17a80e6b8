//! A server process with a folder and a log of its own, all gone on drop.

use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{eventually, secs};

pub struct Process {
    child: Child,
    command: Command,
    folder: TempDir,
}

/// The error of a server that ended before it was ready.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) log: String,
}

impl fmt::Display for Ended {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n{}", self.status, self.log)
    }
}

impl Process {
    /// Runs `command` in `folder`, and returns once `probe` succeeds.
    pub(crate) fn start(mut command: Command, folder: TempDir, probe: impl Fn() -> Result<()>) -> Result<Process> {
        let log = File::create(folder.path().join("log"))?;
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut process = Process { child, command, folder };
        process.await_ready(probe).map(|()| process)
    }

    /// Kills the process if it still runs, and runs its command again in the same folder. The log goes on.
    pub fn start_again(&mut self, probe: impl Fn() -> Result<()>) -> Result<()> {
        self.kill();
        self.child = self.command.spawn()?;
        self.await_ready(probe)
    }

    fn await_ready(&mut self, probe: impl Fn() -> Result<()>) -> Result<()> {
        let name = self.command.get_program().display().to_string();
        let exit = eventually(secs(60), || match self.child.try_wait()? {
            None => probe().map(|()| None),
            exit => Ok(exit),
        });
        match exit {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                Err(anyhow!(Ended { status, log: self.log() }).context(format!("{name} did not start")))
            }
            Err(error) => bail!("{name} did not get ready: {error:#}\n{}", self.log()),
        }
    }

    /// The working directory, which holds the process's config, data and log.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// All that the process has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Replaces a file in the working directory in one step, so that the process never reads half of it.
    pub fn replace_file(&self, name: &str, content: &str) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, content)?;
        Ok(fs::rename(draft, self.folder.path().join(name))?)
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) -> Result<()> {
        self.signal(Signal::HUP)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn wait_for_exit(&mut self, patience: Duration) -> Result<ExitStatus> {
        eventually(patience, || self.child.try_wait()?.context("the process still runs"))
    }

    /// Ends the process at once, as a crash would.
    pub fn kill(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The processor time of all its threads so far, to 10 ms. Only Linux tells.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let after_name = stat.rsplit_once(')').context("no name in /proc")?.1;
        let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    /// The most memory that the process has had resident, in bytes. Only Linux tells.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak in /proc")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A loopback address on which nothing listens, and that this process has not handed out before.
///
/// The ports lie below the ephemeral range, so no outgoing connection takes one before its server binds it.
pub fn free_address() -> Result<SocketAddr> {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..COUNT)));
    let ports = (0..COUNT).map(|_| (FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT) as u16);
    let mut addresses = ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).context("no loopback port is free")
}
