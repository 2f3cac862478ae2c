//! A child process that cannot outlive its parent.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// After which a process that was asked to stop is killed.
const GRACE: Duration = Duration::from_secs(20);

/// Becomes `program`, which the kernel is to kill when `parent` ends. Returns only if that fails.
///
/// Only a process itself can ask for that, so each child starts as our own program and calls this.
pub fn tether(parent: u32, program: &OsStr, args: &[impl AsRef<OsStr>]) -> io::Error {
    match set_pdeathsig(Signal::SIGKILL) {
        Err(errno) => errno.into(),
        Ok(()) if parent_id() != parent => io::Error::other("its parent has ended"),
        Ok(()) => Command::new(program).args(args).exec(),
    }
}

/// Killed when dropped, and when the thread that started it ends.
#[derive(Debug)]
pub(super) struct Process {
    pub name: String,
    pub log: PathBuf,
    child: Child,
}

impl Process {
    /// Runs `command`, which leads to [`tether`], in `dir`, with its output in `<name>.log` there.
    pub fn start(name: &str, dir: &Path, command: &mut Command) -> io::Result<Process> {
        let log = dir.join(format!("{name}.log"));
        let output = File::create(&log)?;
        command.current_dir(dir).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        // Out of the terminal's reach, so that Ctrl-C does not take etcd from brokers that are still stopping.
        Ok(Process { name: name.to_owned(), log, child: command.process_group(0).spawn()? })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn last_words(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(&log).lines().last().unwrap_or_default().to_owned()
    }

    /// Asks them all to stop, and waits until they have.
    pub fn stop_all(mut processes: Vec<Process>) {
        // Once a process has been waited for, its id may be another's.
        processes.retain_mut(|process| process.ended().is_none());
        for process in &processes {
            _ = kill(Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM);
        }
        let began = Instant::now();
        while !processes.is_empty() && began.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(10));
            processes.retain_mut(|process| process.ended().is_none());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
