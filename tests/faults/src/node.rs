//! A program that is killed, paused and started again, and must never end by itself.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use shardlog_kafka::Process;

use crate::network::Host;

pub struct Node {
    pub name: String,
    command: Command,
    /// Standard error, over all of its launches.
    pub log: PathBuf,
    /// Standard output, if that is kept.
    pub output: Option<PathBuf>,
    process: Option<Process>,
    wanted: bool,
    stopping: bool,
}

impl Node {
    /// The first [`tend`](Self::tend) starts it.
    pub fn new(name: String, command: Command, dir: &Path) -> Self {
        let log = dir.join(format!("{name}.log"));
        Self { name, command, log, output: None, process: None, wanted: true, stopping: false }
    }

    /// Starts it if it is due. Fails if it has ended unasked, or badly.
    pub fn tend(&mut self, host: &Host) -> Result<()> {
        if let Some(status) = self.process.as_mut().map(|it| it.try_wait()).transpose()?.flatten() {
            ensure!(self.stopping && status.success(), "{} ended with {status}", self.name);
            self.process = None;
        }
        if self.wanted && self.process.is_none() {
            let append = |path| File::options().create(true).append(true).open(path);
            let output = self.output.as_ref().map(append).transpose()?.map_or(Stdio::null(), Stdio::from);
            let mut log = append(&self.log)?;
            writeln!(log, "---- launched")?;
            let mut command = host.enter(&self.command);
            command.stdin(Stdio::null()).stdout(output).stderr(log);
            (self.process, self.stopping) = (Some(Process::spawn(command)?), false);
        }
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.id())
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping && self.process.is_some()
    }

    /// `kill -9`. It has ended on return.
    pub fn kill(&mut self) {
        (self.process, self.wanted) = (None, false);
    }

    /// SIGTERM. One that has no handler for it yet is killed.
    pub fn stop(&mut self) -> Result<()> {
        if !self.handles(Signal::SIGTERM)? {
            self.kill();
        } else if !self.stopping {
            self.signal(Signal::SIGTERM)?;
        }
        self.let_end();
        Ok(())
    }

    /// From now on it may end, with success.
    pub fn let_end(&mut self) {
        (self.wanted, self.stopping) = (false, true);
    }

    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Undoes a kill, a stop or a pause.
    pub fn revive(&mut self) -> Result<()> {
        self.wanted = true;
        self.signal(Signal::SIGCONT)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), |process| process.signal(signal))
    }

    fn handles(&self, signal: Signal) -> Result<bool> {
        let Some(pid) = self.pid() else { return Ok(false) };
        Ok(u64::from_str_radix(&status_of(pid, "SigCgt")?, 16)? >> (signal as u32 - 1) & 1 == 1)
    }
}

/// A field of `/proc/PID/status`, without its unit.
pub fn status_of(pid: u32, field: &str) -> Result<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(value.with_context(|| format!("process {pid} has no {field}"))?.into())
}
