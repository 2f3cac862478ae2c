//! Child processes that never outlive their test, and whose output is shown when it fails.

use std::io::{Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::process::{Command, ExitStatus};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// A running program. Dropping it kills the program.
pub struct Process {
    name: String,
    child: shardlog_kafka::Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a program left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A thread that stands still until this is dropped.
#[must_use]
pub struct HungThread {
    id: Pid,
    /// Only the thread that attached to another can let it go.
    _not_send: PhantomData<*const ()>,
}

/// Runs a program to its end, whatever its exit status.
#[track_caller]
pub fn run(command: &Command, input: impl AsRef<[u8]>) -> Finished {
    Process::spawn(command, input).wait()
}

impl Process {
    /// Starts a program, with `input` as all of its standard input.
    #[track_caller]
    pub fn spawn(command: &Command, input: impl AsRef<[u8]>) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
        stdin.rewind().unwrap();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let name = command.get_program().to_string_lossy().into_owned();
        let mut tied = tied_to_this_process(command);
        tied.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { name, child: shardlog_kafka::Process::spawn(tied).unwrap(), stdout, stderr }
    }

    /// Sets what failures call it.
    pub fn named(mut self, name: impl ToString) -> Self {
        self.name = name.to_string();
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// The whole lines that it has printed from byte `start` on.
    pub fn stdout_lines_from(&self, start: usize) -> String {
        let (mut file, mut text) = (self.stdout.reopen().unwrap(), String::new());
        file.seek(SeekFrom::Start(start as u64)).unwrap();
        file.read_to_string(&mut text).unwrap();
        text.truncate(text.rfind('\n').map_or(0, |last| last + 1));
        text
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has already exited", self.name);
        self.child.signal(signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until every thread has obeyed.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
        wait_until(&format!("{} to stand still", self.name), || {
            self.threads("status").all(|(_, status)| status.contains("State:\tT"))
        });
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    /// Stops the first thread called `name`, as a debugger would, while the others run on.
    #[track_caller]
    pub fn hang_thread(&self, name: &str) -> HungThread {
        let named = self.threads("comm").filter(|(_, comm)| comm.trim_end() == name).map(|(id, _)| id).min();
        let Some(id) = named else { panic!("{} has no thread called {name}", self.name) };
        ptrace::seize(id, ptrace::Options::empty()).expect("tests may trace their own children");
        ptrace::interrupt(id).unwrap();
        waitpid(id, Some(WaitPidFlag::__WALL)).unwrap();
        HungThread { id, _not_send: PhantomData }
    }

    /// Each thread's id, with what its `file` in `/proc` holds.
    pub fn threads(&self, file: &str) -> impl Iterator<Item = (Pid, String)> {
        std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten().filter_map(move |task| {
            let id = Pid::from_raw(task.file_name().to_str()?.parse().ok()?);
            Some((id, std::fs::read_to_string(task.path().join(file)).ok()?))
        })
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let status = wait_for(&format!("{} to exit", self.name), || self.exit_status());
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.exit_status().map_or("still running".into(), |status| status.to_string());
            eprintln!("---- {} ({state}) ----\n{}{}", self.name, tail(&self.stdout()), tail(&self.stderr()));
        }
    }
}

impl Drop for HungThread {
    fn drop(&mut self) {
        // If it was killed meanwhile, its process cannot end until its tracer has seen that.
        if ptrace::detach(self.id, None).is_err() {
            let _ = waitpid(self.id, Some(WaitPidFlag::__WALL));
        }
    }
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, tail(&self.stdout), tail(&self.stderr));
        self.stdout
    }
}

/// The same command, whose process ends even if the tests are killed.
fn tied_to_this_process(command: &Command) -> Command {
    let mut tied = shardlog_kafka::command("env");
    // Tests that a script started in the background ignore SIGINT, and would pass that on.
    tied.arg("--default-signal=INT").arg(command.get_program());
    tied.args(command.get_args()).current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    for (key, value) in command.get_envs() {
        match value {
            Some(value) => tied.env(key, value),
            None => tied.env_remove(key),
        };
    }
    tied
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

pub(crate) fn tail(output: &str) -> String {
    let skipped = output.lines().count().saturating_sub(60);
    output.lines().skip(skipped).map(|line| format!("{line:.400}\n")).collect()
}
