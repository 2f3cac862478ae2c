//! The built `shardlog` binary as a server, on ports and in a directory of its own.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::signal::Signal;
use shardlog_kafka::Port;
use tempfile::TempDir;

use crate::process::tail;
use crate::{Connection, Finished, HttpReply, Metrics, Process, http, wait_until};

/// A command that runs the built binary.
pub fn shardlog() -> Command {
    Command::new(binary())
}

fn binary() -> PathBuf {
    // Test executables are in `target/<profile>/deps`.
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("shardlog")
}

/// `SHARDLOG_TEST_SHARDS`, or one more than there are cores.
fn default_shard_count() -> usize {
    match std::env::var("SHARDLOG_TEST_SHARDS") {
        Ok(count) => count.parse().expect("SHARDLOG_TEST_SHARDS is a number"),
        Err(_) => std::thread::available_parallelism().unwrap().get() + 1,
    }
}

/// A segment without the padding that may follow its last batch.
fn unpadded(mut segment: Vec<u8>) -> Vec<u8> {
    const NO_LENGTH: [u8; 4] = [0x7f, 0, 0, 0];
    let is_filler = |(at, &byte): (usize, &u8)| byte == if at == 8 { NO_LENGTH[0] } else { 0 };
    let mut end = 0;
    while let Some(length) = segment.get(end + 8..end + 12).filter(|length| *length != NO_LENGTH) {
        end += 12 + u32::from_be_bytes(length.try_into().unwrap()) as usize;
    }
    if segment.len().is_multiple_of(4096)
        && segment.len() <= end.next_multiple_of(64 << 10)
        && segment.iter().skip(end).enumerate().all(is_filler)
    {
        segment.truncate(end);
    }
    segment
}

/// One broker, running or stopped. Dropping it kills the process and deletes its data.
pub struct Broker {
    /// First, so that the process ends before its directory and ports are given up.
    process: Option<Process>,
    frozen: bool,
    earlier_output: String,
    settings: BTreeMap<String, String>,
    file: Option<PathBuf>,
    limits: BTreeMap<String, u64>,
    dir: TempDir,
    port: Port,
    http_port: Port,
}

impl Broker {
    /// A running broker with default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// A running broker with these overrides.
    #[track_caller]
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        let mut broker = Self::stopped();
        for (key, value) in settings {
            broker.set(key, value);
        }
        broker.launch();
        broker
    }

    /// A broker to configure and then [`launch`](Self::launch).
    pub fn stopped() -> Self {
        // Beside the binary, since `/tmp` may be in memory, where nothing is ever cold.
        let parent = std::env::var_os("SHARDLOG_TEST_DATA")
            .map_or(binary().with_file_name("test-data"), PathBuf::from);
        std::fs::create_dir_all(&parent).unwrap();
        let mut broker = Self {
            process: None,
            frozen: false,
            earlier_output: String::new(),
            settings: BTreeMap::new(),
            file: None,
            limits: BTreeMap::new(),
            dir: TempDir::with_prefix_in("broker-", parent).unwrap(),
            port: Port::reserve().unwrap(),
            http_port: Port::reserve().unwrap(),
        };
        broker.set("listeners", format!("PLAINTEXT://{}", broker.address()));
        broker.set("http.listener", broker.http_address());
        broker.set("log.dirs", broker.data_dir().display());
        broker.set("shard.count", default_shard_count());
        if let Ok(mode) = std::env::var("SHARDLOG_TEST_IO_MODE") {
            broker.set("log.io.mode", mode);
        }
        broker
    }

    /// Passes `--override key=value` from the next launch on.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// Drops an override, also one of the four that are set by default.
    pub fn unset(&mut self, key: &str) -> &mut Self {
        self.settings.remove(key);
        self
    }

    /// Passes a properties file with these contents from the next launch on.
    pub fn set_file(&mut self, contents: impl AsRef<[u8]>) -> &mut Self {
        let file = self.dir().join("server.properties");
        std::fs::write(&file, contents).unwrap();
        self.file = Some(file);
        self
    }

    /// Sets a soft and hard limit from the next launch on. `resource` is as in prlimit(1): `nofile`, `fsize`.
    pub fn limit(&mut self, resource: &str, value: u64) -> &mut Self {
        self.limits.insert(resource.into(), value);
        self
    }

    pub fn lift_limits(&mut self) -> &mut Self {
        self.limits.clear();
        self
    }

    /// Starts it with a library built from this C source preloaded, in its directory. The harness takes it for stopped.
    pub fn spawn_preloaded(&self, source: &str) -> Process {
        // Rust links with this compiler, so it is there.
        let flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-xc", "-", "-opreloaded.so"];
        crate::run(Command::new("cc").current_dir(self.dir()).args(flags), source).success();
        // Relative, since the loader would split a path at a space.
        let (serve, mut command) = (self.command(), Command::new("env"));
        command.current_dir(self.dir()).arg("LD_PRELOAD=./preloaded.so");
        Process::spawn(command.arg(serve.get_program()).args(serve.get_args()), "")
    }

    /// The same, and waits until it serves.
    #[track_caller]
    pub fn launch_preloaded(&self, source: &str) -> Process {
        let mut process = self.spawn_preloaded(source);
        self.wait_until_served_by(&mut process);
        process
    }

    /// The `shardlog serve` command that a launch runs. Give it to [`run`](crate::run) to see a start fail.
    pub fn command(&self) -> Command {
        let mut command = shardlog();
        if !self.limits.is_empty() {
            command = Command::new("prlimit");
            command.args(self.limits.iter().map(|(resource, value)| format!("--{resource}={value}")));
            command.arg(binary());
        }
        command.current_dir(self.dir()).arg("serve").args(&self.file);
        for (key, value) in &self.settings {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        command
    }

    /// Starts the process, and waits until it serves.
    #[track_caller]
    pub fn launch(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// Starts the process, and does not wait.
    #[track_caller]
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "{} is already running", self.name());
        self.process = Some(Process::spawn(&self.command(), "").named(self.name()));
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let mut process = self.process.take().expect("it is running");
        self.wait_until_served_by(&mut process);
        self.process = Some(process);
    }

    /// For a process that the test started itself, from [`Self::command`].
    #[track_caller]
    pub fn wait_until_served_by(&self, process: &mut Process) {
        let port = format!(":{}", self.http_port.number());
        let has_http = self.settings.get("http.listener").is_some_and(|address| address.ends_with(&port));
        wait_until(&format!("{} to be ready", self.name()), || {
            assert_eq!(process.exit_status(), None, "the broker exited while starting");
            if has_http {
                // A test may be keeping it from catching up.
                let serves = |reply: HttpReply| reply.status == 200 || reply.body.starts_with("catching up");
                http::get(&self.http_address(), "/health/ready").is_ok_and(serves)
            } else {
                TcpStream::connect(self.address()).is_ok()
            }
        });
    }

    /// Sends SIGTERM, and requires exit status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().signal(Signal::SIGTERM);
        self.wait_for_exit().success();
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().signal(Signal::SIGKILL);
        self.wait_for_exit();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.launch();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Finished {
        let finished = self.process().wait();
        self.earlier_output = self.output();
        (self.process, self.frozen) = (None, false);
        finished
    }

    /// SIGSTOP: its sockets stay open, and nothing answers.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.process().freeze();
        self.frozen = true;
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.process().thaw();
        self.frozen = false;
    }

    /// Empties the data directory of a broker that is not running, as a new disk would.
    #[track_caller]
    pub fn wipe(&mut self) {
        assert!(self.process.is_none(), "{} is running", self.name());
        std::fs::remove_dir_all(self.data_dir()).unwrap();
    }

    /// Whether it was launched, and has not been waited for since.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    fn name(&self) -> String {
        self.settings.get("node.id").map_or("the broker".into(), |id| format!("broker {id}"))
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the broker is running")
    }

    /// All that it has printed, over all of its launches.
    pub fn output(&self) -> String {
        let current = self.process.as_ref().map(|process| process.stdout() + &process.stderr());
        self.earlier_output.clone() + &current.unwrap_or_default()
    }

    /// `127.0.0.1:port`, the same across restarts.
    pub fn address(&self) -> String {
        self.port.to_string()
    }

    pub fn http_address(&self) -> String {
        self.http_port.to_string()
    }

    pub fn is_direct(&self) -> bool {
        self.settings.get("log.io.mode").is_some_and(|mode| mode == "direct")
    }

    pub fn shard_count(&self) -> usize {
        self.settings["shard.count"].parse().unwrap()
    }

    /// The working directory, where a test may keep files of its own.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The default `log.dirs`.
    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.data_dir().join(format!("{topic}-{partition}"))
    }

    /// A partition's files that end in `.{extension}`, in order of offset.
    pub fn partition_files(&self, topic: &str, partition: i32, extension: &str) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.partition_dir(topic, partition)).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files.sort();
        files
    }

    /// Drops a partition's segments and indexes from the page cache.
    pub fn evict(&self, topic: &str, partition: i32) {
        for path in
            ["log", "index", "timeindex"].iter().flat_map(|it| self.partition_files(topic, partition, it))
        {
            let file = std::fs::File::open(path).unwrap();
            file.sync_all().unwrap();
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        }
    }

    /// A partition's segments, end to end. One that is deleted meanwhile is left out.
    pub fn log_bytes(&self, topic: &str, partition: i32) -> Vec<u8> {
        self.partition_files(topic, partition, "log")
            .iter()
            .flat_map(std::fs::read)
            .map(unpadded)
            .collect::<Vec<_>>()
            .concat()
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(&self.address())
    }

    #[track_caller]
    pub fn http_get(&self, path: &str) -> HttpReply {
        http::get(&self.http_address(), path).unwrap()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let reply = self.http_get("/metrics");
        assert_eq!(reply.status, 200);
        Metrics::parse(&reply.body)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let output = self.output();
            assert!(!output.contains("panicked at"), "the broker panicked:\n{output}");
        } else if !self.earlier_output.is_empty() {
            eprintln!("---- earlier launches of {} ----\n{}", self.name(), tail(&self.earlier_output));
        }
    }
}
