//! Child processes that never outlive the program that started them.

use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};
use std::sync::{LazyLock, mpsc};
use std::{io, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A command whose process the kernel kills when the *thread* that spawned it ends, even by
/// `kill -9`. That suits [`Command::output`]; start a server with [`Process::spawn`].
pub fn command(program: impl AsRef<OsStr>) -> Command {
    pinned_command(program, &[])
}

/// A [`command`] confined to `cpus`, unless that is empty.
pub fn pinned_command(program: impl AsRef<OsStr>, cpus: &[usize]) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]);
    if !cpus.is_empty() {
        let list: Vec<_> = cpus.iter().map(usize::to_string).collect();
        command.args(["taskset", "--cpu-list", &list.join(",")]);
    }
    command.arg(program);
    command
}

/// A [`Child`] that is killed when dropped.
#[derive(Debug)]
pub struct Process(Child);

type Job = (Command, mpsc::Sender<io::Result<Child>>);

/// A thread that lives as long as the program, for children to tie their lives to.
static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    thread::spawn(move || {
        for (mut command, done) in queue {
            let _ = done.send(command.spawn());
        }
    });
    jobs
});

impl Process {
    /// Starts a [`command`], which then lives until this value is dropped or the program ends.
    pub fn spawn(command: Command) -> Result<Process> {
        let program = command.get_program().to_owned();
        let (done, child) = mpsc::channel();
        SPAWNER.send((command, done)).ok().context("the spawning thread is gone")?;
        Ok(Process(child.recv()?.with_context(|| format!("cannot run {}", program.display()))?))
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, its id may belong to another process.
        if self.0.try_wait()?.is_none() {
            kill(Pid::from_raw(self.0.id().try_into()?), signal)?;
        }
        Ok(())
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_process_outlives_the_thread_that_asked_for_it_but_not_its_handle() {
        let echoes = |cat: &mut Process| {
            cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            cat.stdout.as_mut().unwrap().read(&mut [0]).unwrap() == 1
        };
        let starter = thread::spawn(move || {
            let mut cat = command("cat");
            cat.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut cat = Process::spawn(cat).unwrap();
            assert!(echoes(&mut cat));
            cat
        });
        let mut cat = starter.join().unwrap();
        assert!(echoes(&mut cat));

        let (_open_input, mut output) = (cat.stdin.take(), cat.stdout.take().unwrap());
        drop(cat);
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
    }
}
