//! A broker that lives for one run, alone, on a loopback port of the kernel's choosing.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use shardlog_shards::host::die_with_this_thread;
use tempfile::TempDir;

/// Dropping it kills the process, and removes its data.
pub(super) struct Scratch {
    process: Child,
    dir: TempDir,
}

pub(super) fn directory(parent: &Path) -> io::Result<TempDir> {
    TempDir::with_prefix_in("shardlog-sweep-", parent)
}

impl Scratch {
    pub fn spawn(program: &Path, parent: &Path, settings: &[(&str, String)]) -> io::Result<Scratch> {
        let (dir, mut command) = (directory(parent)?, Command::new(program));
        // The data's path is relative, since one with a comma would be taken for two.
        command.current_dir(dir.path()).args(["serve", "--log-level", "error"]);
        for fixed in ["log.dirs=data", "listeners=PLAINTEXT://127.0.0.1:0", "http.listener=off"] {
            command.args(["--override", fixed]);
        }
        for (key, value) in settings {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        let [out, err] = ["out", "err"].map(|name| File::create(dir.path().join(name)));
        command.stdin(Stdio::null()).stdout(out?).stderr(err?);
        die_with_this_thread(&mut command);
        Ok(Scratch { process: command.spawn()?, dir })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits until the broker says where it listens.
    pub fn address(&mut self, patience: Duration, stop: &AtomicBool) -> Result<String, String> {
        let began = Instant::now();
        while began.elapsed() < patience {
            let out = fs::read_to_string(self.dir.path().join("out")).unwrap_or_default();
            let port =
                out.split_once("PLAINTEXT://127.0.0.1:").and_then(|(_, rest)| rest.split_once(['\n', ',']));
            if let Some((port, _)) = port {
                return Ok(format!("127.0.0.1:{port}"));
            }
            self.kill_if(stop);
            if let Some(complaint) = self.complaint() {
                return Err(complaint);
            }
            thread::sleep(Duration::from_millis(5));
        }
        Err(format!("the broker was not ready within {} s", patience.as_secs()))
    }

    pub fn kill_if(&mut self, stop: &AtomicBool) {
        if stop.load(Ordering::Relaxed) {
            drop(self.process.kill());
        }
    }

    /// Why the broker has ended, if it has.
    pub fn complaint(&mut self) -> Option<String> {
        let status = self.process.try_wait().ok()??;
        let err = fs::read_to_string(self.dir.path().join("err")).unwrap_or_default();
        Some(match err.lines().rev().find_map(|line| line.strip_prefix("error: ")) {
            Some(error) => format!("the broker refused: {error}"),
            None => format!("the broker ended ({status})"),
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
