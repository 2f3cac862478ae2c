//! Either broker, on loopback and in a temporary directory, behind one interface.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shardlog_bench::Meter;
use shardlog_kafka::{Jvm, Kafka, Port, Process, pinned_command};
use tempfile::TempDir;

use crate::{Setup, host};

/// All that differs from either broker's defaults: deleted topics free their disk space at once.
const SETTINGS: [(&str, &str); 2] =
    [("log.initial.task.delay.ms", "100"), ("log.segment.delete.delay.ms", "100")];
const TOUCHED_BYTES: u64 = 1500 << 20;

/// A broker that has been launched, and may not be ready yet. Dropping it kills it.
pub struct Server {
    pub name: String,
    pub address: String,
    pub launched: Instant,
    pub meter: Meter,
    data_dir: PathBuf,
    kind: Kind,
}

enum Kind {
    Shardlog { _process: Process, dir: TempDir, _ports: [Port; 2] },
    Kafka(Kafka),
}

impl Server {
    /// `settings` are `key=value`.
    pub fn shardlog(setup: &Setup, settings: &[&str]) -> Result<Server> {
        let (dir, [port, http]) = (TempDir::with_prefix("shardlog-")?, [Port::reserve()?, Port::reserve()?]);
        let (data_dir, output) = (dir.path().join("data"), File::create(dir.path().join("output"))?);
        let mut all = vec![
            format!("listeners=PLAINTEXT://{port}"),
            format!("http.listener={http}"),
            format!("log.dirs={}", data_dir.display()),
        ];
        all.extend(SETTINGS.map(|(key, value)| format!("{key}={value}")));
        all.extend(settings.iter().map(|setting| setting.to_string()).chain(setup.options.overrides.clone()));
        let mut command = pinned_command(&setup.shardlog, &setup.placement.broker);
        command.arg("serve").args(all.iter().flat_map(|setting| ["--override", setting]));
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);

        let launched = Instant::now();
        let process = Process::spawn(command)?;
        let (name, address, meter) = ("shardlog".to_owned(), port.to_string(), Meter { pid: process.id() });
        let kind = Kind::Shardlog { _process: process, dir, _ports: [port, http] };
        Ok(Server { name, address, launched, meter, data_dir, kind })
    }

    pub fn kafka(setup: &Setup) -> Result<Server> {
        let builder = Kafka::builder().jvm(Jvm::Production).cpus(&setup.placement.broker);
        let mut kafka =
            SETTINGS.iter().fold(builder, |builder, (key, value)| builder.property(key, value)).format()?;
        let launched = Instant::now();
        kafka.launch()?;
        Ok(Server {
            name: format!("Kafka {}", shardlog_kafka::VERSION),
            address: kafka.address(),
            launched,
            meter: Meter { pid: kafka.pid().context("Kafka has no process")? },
            data_dir: kafka.data_dir(),
            kind: Kind::Kafka(kafka),
        })
    }

    /// Says that something failed on this broker, with the last lines that it printed.
    pub fn blame(&self, what: &str) -> String {
        let output = match &self.kind {
            Kind::Shardlog { dir, .. } => fs::read_to_string(dir.path().join("output")).unwrap_or_default(),
            Kind::Kafka(kafka) => kafka.output(),
        };
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(10)..].join("\n  ");
        format!("{} printed:\n  {last}\n{what} failed", self.name)
    }

    /// Stops the process until it is thawed, so that its timers do not disturb another's turn.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    // The id stays this process's: it is reaped only when dropped.
    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.meter.pid.try_into()?), signal)?)
    }

    /// Readies the machine for a round: nothing to write back, memory at hand, and the broker done
    /// with what the last step left it, such as compiling or deleting.
    pub fn settle(&self, setup: &Setup) -> Result<()> {
        self.rest(setup)?;
        host::touch_memory(setup.count(TOUCHED_BYTES).min(TOUCHED_BYTES))
    }

    /// The same for a round that writes little and times its tail. Freeing as much memory as
    /// [`settle`](Self::settle) does would have the machine freeze in the middle of it.
    pub fn settle_for_latency(&self, setup: &Setup) -> Result<()> {
        self.rest(setup)?;
        setup.placement.wait_until_calm(Duration::from_secs_f64(setup.seconds(15.0)))?;
        host::touch_memory(TOUCHED_BYTES / 12)
    }

    fn rest(&self, setup: &Setup) -> Result<()> {
        nix::unistd::syncfs(File::open(&self.data_dir)?)?;
        self.wait_until_idle(Duration::from_secs_f64(setup.seconds(5.0))).map(drop)
    }

    /// Says whether the broker all but stopped using CPU within `limit`.
    pub fn wait_until_idle(&self, limit: Duration) -> Result<bool> {
        const STEP: Duration = Duration::from_millis(100);
        let began = Instant::now();
        while began.elapsed() < limit {
            let before = self.meter.cpu()?;
            thread::sleep(STEP);
            if self.meter.cpu()? - before < STEP / 10 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The directories of a topic's partitions, deleted ones included.
    pub fn partition_dirs(&self, topic: &str) -> Result<Vec<PathBuf>> {
        let (entries, prefix) = (fs::read_dir(&self.data_dir)?.flatten(), format!("{topic}-"));
        let of_topic = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        Ok(of_topic.map(|entry| entry.path()).collect())
    }

    /// The size of a topic's segments. A file that vanishes meanwhile counts as gone.
    pub fn log_bytes(&self, topic: &str) -> Result<u64> {
        let files = self.partition_dirs(topic)?.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let segments =
            files.filter(|file| file.path().extension().is_some_and(|extension| extension == "log"));
        Ok(segments.flat_map(|segment| segment.metadata()).map(|metadata| metadata.len()).sum())
    }
}
