//! The CPU time and memory of a process on this machine.

use std::time::Duration;
use std::{fs, io};

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub pid: u32,
}

impl Meter {
    /// User and system time so far, over all its threads.
    pub fn cpu(self) -> Result<Duration> {
        let pid = i32::try_from(self.pid).map_err(|_| nix::Error::ESRCH);
        let time = pid.map(Pid::from_raw).and_then(clock_getcpuclockid).and_then(ClockId::now);
        time.map(Duration::from).map_err(|errno| self.failed(errno.into()))
    }

    pub fn resident_mib(self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    /// The most that has been resident since the process started.
    pub fn peak_resident_mib(self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(self, field: &str) -> Result<f64> {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid)).map_err(|error| self.failed(error))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kib.map(|kib: f64| kib / 1024.0).ok_or_else(|| self.failed(io::Error::other("it has no memory")))
    }

    fn failed(self, cause: io::Error) -> Error {
        Error::Process { pid: self.pid, cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_remembers_memory_that_was_freed() {
        let own = Meter { pid: std::process::id() };
        let cpu = own.cpu().unwrap();
        drop(std::hint::black_box(vec![1_u8; 64 << 20]));
        assert!(own.peak_resident_mib().unwrap() >= 64.0);
        assert!(own.cpu().unwrap() > cpu);
    }

    #[test]
    fn a_missing_process_is_named() {
        let error = Meter { pid: u32::MAX }.cpu().unwrap_err().to_string();
        assert!(error.starts_with("cannot measure process 4294967295"), "{error}");
    }
}
