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

use crate::admin::retry;
use crate::{Setup, host};

/// In both brokers: deleted topics free their disk space at once.
const SETTINGS: [(&str, &str); 2] =
    [("log.initial.task.delay.ms", "100"), ("log.segment.delete.delay.ms", "100")];

/// What someone who cares for speed would set in Kafka. Its socket buffers are fixed at 100 KiB or
/// less by default; -1 has the kernel size them, as it does shardlog's.
fn kafka_tuning(setup: &Setup) -> Vec<(&'static str, String)> {
    let buffers =
        ["socket.send.buffer.bytes", "socket.receive.buffer.bytes", "replica.socket.receive.buffer.bytes"];
    let (mut all, cores) = (buffers.map(|key| (key, "-1".to_owned())).to_vec(), setup.placement.broker.len());
    let threads = [
        ("num.replica.fetchers", cores),
        ("num.network.threads", cores.max(3)),
        ("num.io.threads", cores.max(8)),
    ];
    all.extend(threads.map(|(key, count)| (key, count.to_string())));
    all
}

/// What differs from the brokers' defaults and bears on speed, as Markdown.
pub fn describe_settings(setup: &Setup) -> String {
    let list = |settings: Vec<String>| format!("`{}`", settings.join("`, `"));
    let (overrides, mut text) = (&setup.options.overrides, "shardlog has its default settings.".to_owned());
    if !overrides.is_empty() {
        text = format!("shardlog has {}.", list(overrides.clone()));
    }
    if setup.columns() > 1 {
        let tuning = kafka_tuning(setup).into_iter().map(|(key, value)| format!("{key}={value}")).collect();
        text += &format!(" Kafka has {}, and its JVM `{}`.", list(tuning), Jvm::Production.flags().join(" "));
    }
    text
}

/// A broker that has been launched, and may not be ready yet. Dropping it kills it.
pub struct Server {
    pub name: String,
    pub address: String,
    pub launched: Instant,
    pub meter: Meter,
    pub data_dir: PathBuf,
    pub secured: Option<Secured>,
    kind: Kind,
}

/// A second listener, which the load uses. All else stays with the first.
pub struct Secured {
    pub protocol: &'static str,
    pub port: Port,
    /// The load's `--command-config`.
    pub client_file: PathBuf,
}

enum Kind {
    Shardlog(Shardlog),
    Kafka(Kafka),
}

struct Shardlog {
    /// First, so that it ends before its directory goes.
    process: Option<Process>,
    dir: TempDir,
    binary: PathBuf,
    cpus: Vec<usize>,
    settings: Vec<String>,
    /// For clients, and for HTTP.
    ports: [Port; 2],
}

impl Kind {
    fn launch(&mut self) -> Result<Meter> {
        match self {
            Kind::Shardlog(it) => {
                let output = File::options().create(true).append(true).open(it.dir.path().join("output"))?;
                let mut command = pinned_command(&it.binary, &it.cpus);
                command.arg("serve").args(it.settings.iter().flat_map(|setting| ["--override", setting]));
                command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
                it.process = Some(Process::spawn(command)?);
            }
            Kind::Kafka(kafka) => kafka.launch()?,
        }
        Ok(Meter { pid: self.process()?.id() })
    }

    fn process(&mut self) -> Result<&mut Process> {
        match self {
            Kind::Shardlog(it) => it.process.as_mut(),
            Kind::Kafka(kafka) => kafka.process(),
        }
        .context("the broker was never launched")
    }
}

impl Server {
    /// `settings` are `key=value`.
    pub fn shardlog(setup: &Setup, settings: &[&str]) -> Result<Server> {
        Server::shardlog_listening(setup, settings, None)
    }

    fn shardlog_listening(setup: &Setup, settings: &[&str], listener: Option<&str>) -> Result<Server> {
        let more = listener.map(|listener| format!(",{listener}")).unwrap_or_default();
        let (dir, [port, http]) = (TempDir::with_prefix("shardlog-")?, [Port::reserve()?, Port::reserve()?]);
        let (address, data_dir) = (port.to_string(), dir.path().join("data"));
        let mut all = vec![
            format!("listeners=PLAINTEXT://{port}{more}"),
            format!("http.listener={http}"),
            format!("log.dirs={}", data_dir.display()),
        ];
        all.extend(SETTINGS.map(|(key, value)| format!("{key}={value}")));
        all.extend(settings.iter().map(|setting| setting.to_string()).chain(setup.options.overrides.clone()));
        let (binary, cpus) = (setup.shardlog.clone(), setup.placement.broker.clone());
        let it = Shardlog { process: None, dir, binary, cpus, settings: all, ports: [port, http] };
        Server::launch("shardlog".to_owned(), address, data_dir, Kind::Shardlog(it))
    }

    /// shardlog for column 0 and Kafka for column 1, to be frozen between its turns.
    pub fn of_column(setup: &Setup, column: usize, settings: &[(&str, &str)]) -> Result<Server> {
        Server::of_column_secured(setup, column, settings, None)
    }

    pub fn of_column_secured(
        setup: &Setup,
        column: usize,
        settings: &[(&str, &str)],
        secured: Option<Secured>,
    ) -> Result<Server> {
        let listener = secured.as_ref().map(|it| format!("{}://{}", it.protocol, it.port));
        let server = if column == 0 {
            let settings: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let settings: Vec<_> = settings.iter().map(String::as_str).collect();
            Server::shardlog_listening(setup, &settings, listener.as_deref())?
        } else {
            // Or it would wake from another's long turn to find itself fenced.
            let patient = [("broker.session.timeout.ms", "36000000")];
            Server::kafka_listening(setup, 1, &[&patient, settings].concat(), listener.as_deref())?.remove(0)
        };
        Ok(Server { secured, ..server })
    }

    /// Nodes 1 to `size`.
    pub fn kafka_cluster(setup: &Setup, size: usize, settings: &[(&str, &str)]) -> Result<Vec<Server>> {
        Server::kafka_listening(setup, size, settings, None)
    }

    fn kafka_listening(
        setup: &Setup,
        size: usize,
        settings: &[(&str, &str)],
        listener: Option<&str>,
    ) -> Result<Vec<Server>> {
        let builder = Kafka::builder().jvm(Jvm::Production).cpus(&setup.placement.broker);
        let builder = listener.into_iter().fold(builder, |builder, listener| builder.listener(listener));
        let builder = kafka_tuning(setup)
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.property(key, value));
        let builder = SETTINGS
            .iter()
            .chain(settings)
            .fold(builder, |builder, (key, value)| builder.property(key, value));
        let launch = |kafka: Kafka| {
            let name = format!("Kafka {}", shardlog_kafka::VERSION);
            Server::launch(name, kafka.address(), kafka.data_dir(), Kind::Kafka(kafka))
        };
        builder.format_cluster(size)?.into_iter().map(launch).collect()
    }

    fn launch(name: String, address: String, data_dir: PathBuf, mut kind: Kind) -> Result<Server> {
        let launched = Instant::now();
        Ok(Server { name, address, launched, meter: kind.launch()?, data_dir, secured: None, kind })
    }

    pub fn load_address(&self) -> String {
        self.secured.as_ref().map_or_else(|| self.address.clone(), |secured| secured.port.to_string())
    }

    /// Sends a signal that ends the process, and waits for that.
    pub fn end(&mut self, signal: Signal) -> Result<()> {
        let process = self.kind.process()?;
        process.signal(signal)?;
        retry(Duration::from_millis(5), Duration::from_secs(90), || {
            process.try_wait()?.map(drop).context("the broker does not end")
        })
    }

    /// Starts a process that has [ended](Self::end) again, on the same data and ports.
    pub fn relaunch(&mut self) -> Result<()> {
        (self.launched, self.meter) = (Instant::now(), self.kind.launch()?);
        Ok(())
    }

    /// shardlog's answer to a GET, or with a body to a POST.
    pub fn http(&self, path: &str, body: Option<serde_json::Value>) -> Result<String> {
        let Kind::Shardlog(it) = &self.kind else { anyhow::bail!("{} has no HTTP listener", self.name) };
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let url = format!("http://{}{path}", it.ports[1]);
        let reply = match body {
            Some(body) => agent.post(url).content_type("application/json").send(body.to_string()),
            None => agent.get(url).call(),
        };
        reply.and_then(|mut reply| reply.body_mut().read_to_string()).with_context(|| self.blame(path))
    }

    /// Says that something failed on this broker, with the last lines that it printed.
    pub fn blame(&self, what: &str) -> String {
        let output = match &self.kind {
            Kind::Shardlog(it) => fs::read_to_string(it.dir.path().join("output")).unwrap_or_default(),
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

    // The id stays this process's: it is reaped only when dropped or ended.
    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.meter.pid.try_into()?), signal)?)
    }

    /// Readies the machine for a round: nothing to write back, memory at hand, and the broker done
    /// with what the last step left it, such as compiling or deleting.
    pub fn settle(&self, setup: &Setup) -> Result<()> {
        self.rest(setup)?;
        host::ready_for_writes(setup)
    }

    /// The same for a round that writes little and times its tail.
    pub fn settle_for_latency(&self, setup: &Setup) -> Result<()> {
        self.rest(setup)?;
        host::ready_for_latency(setup)
    }

    pub fn rest(&self, setup: &Setup) -> Result<()> {
        host::write_back(&self.data_dir)?;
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

    pub fn segments(&self, topic: &str) -> Result<impl Iterator<Item = PathBuf> + use<>> {
        let files = self.partition_dirs(topic)?.into_iter().flat_map(fs::read_dir).flatten().flatten();
        Ok(files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "log")))
    }

    /// The size of a topic's segments. A file that vanishes meanwhile counts as gone.
    pub fn log_bytes(&self, topic: &str) -> Result<u64> {
        Ok(self.segments(topic)?.flat_map(fs::metadata).map(|metadata| metadata.len()).sum())
    }
}
