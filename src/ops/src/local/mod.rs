//! etcd and three brokers on this machine's loopback, for a try-out. Start at [`LocalCluster::start`].

mod process;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use process::Process;
pub use process::tether;
use shardlog_client::ClientConfig;
use shardlog_client::blocking::Admin;

const BROKERS: u16 = 3;
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "there is no program {0:?}; install etcd 3.4 or later (Debian's package is etcd-server), or give its path with --etcd"
    )]
    NoEtcd(PathBuf),
    #[error(
        "cannot listen on 127.0.0.1:{port}: {cause}; stop what uses it, or choose other ports with {flag}"
    )]
    Port { port: u16, flag: &'static str, cause: io::Error },
    #[error("cannot use {}: {cause}; choose another directory with --dir", dir.display())]
    Directory { dir: PathBuf, cause: io::Error },
    #[error("cannot start {name}: {cause}")]
    Spawn { name: String, cause: io::Error },
    #[error("{name} ended ({status}): {last_words}; see {}", log.display())]
    Ended { name: String, status: ExitStatus, last_words: String, log: PathBuf },
    #[error("the cluster did not form within {START_TIMEOUT:?}; see the logs in {}", .0.display())]
    Slow(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Holds the data, properties and logs of all four, and is kept for the next start.
    pub dir: PathBuf,
    /// A path, or a name to look for in `PATH`.
    pub etcd: PathBuf,
    /// The first broker's. The others get the next two; 0 takes any that are free.
    pub port: u16,
    pub http_port: u16,
    /// For every broker.
    pub overrides: Vec<(String, String)>,
    /// The `shardlog` binary.
    pub program: PathBuf,
    /// The arguments by which it calls [`tether`], before that function's own.
    pub tether_args: &'static [&'static str],
}

#[derive(Clone, Debug)]
pub struct LocalBroker {
    pub id: u16,
    pub address: SocketAddr,
    pub http: SocketAddr,
    pub pid: u32,
}

/// Its processes are killed if it is dropped, or the thread that started it ends.
#[derive(Debug)]
pub struct LocalCluster {
    pub etcd: SocketAddr,
    pub brokers: Vec<LocalBroker>,
    /// Those that were running when last looked at, etcd first.
    processes: Vec<Process>,
    _lock: File,
}

impl LocalCluster {
    /// Returns once the brokers have formed a cluster, or `None` if `is_interrupted` says so before that.
    pub fn start(settings: &Settings, is_interrupted: impl Fn() -> bool) -> Result<Option<Self>, Error> {
        let program = find(&settings.etcd).ok_or_else(|| Error::NoEtcd(settings.etcd.clone()))?;
        // All are held until all are chosen, so that no two are the same.
        let mut held = Vec::new();
        let mut reserve = |first: u16, step: u16, flag| {
            let port = if first == 0 { 0 } else { first.saturating_add(step) };
            let bound =
                TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|it| Ok((it.local_addr()?, it)));
            let (address, listener) = bound.map_err(|cause| Error::Port { port, flag, cause })?;
            held.push(listener);
            Ok(address)
        };
        let mut addresses = Vec::new();
        for step in 0..BROKERS {
            addresses.push((
                reserve(settings.port, step, "--port")?,
                reserve(settings.http_port, step, "--http-port")?,
            ));
        }
        let (etcd, peer) = (reserve(0, 0, "--port")?, reserve(0, 0, "--port")?);
        let lock = lock(&settings.dir).map_err(|cause| settings.unusable(cause))?;
        drop(held);

        let processes = vec![settings.start_etcd(&program, etcd, peer)?];
        let mut cluster = LocalCluster { etcd, brokers: Vec::new(), processes, _lock: lock };
        if !cluster.wait_until(settings, &is_interrupted, |_| TcpStream::connect(etcd).is_ok())? {
            return Ok(None);
        }
        for (id, (address, http)) in (1..).zip(addresses) {
            let process = settings.start_broker(id, address, http, etcd)?;
            cluster.brokers.push(LocalBroker { id, address, http, pid: process.id() });
            cluster.processes.push(process);
        }
        let is_formed = |cluster: &Self| cluster.brokers.iter().all(|broker| sees_all(broker.address));
        Ok(cluster.wait_until(settings, &is_interrupted, is_formed)?.then_some(cluster))
    }

    /// Returns whether it came true, rather than being interrupted.
    fn wait_until(
        &mut self,
        settings: &Settings,
        is_interrupted: impl Fn() -> bool,
        is_true: impl Fn(&Self) -> bool,
    ) -> Result<bool, Error> {
        let began = Instant::now();
        while !is_true(self) {
            if let Some(error) = self.next_death() {
                return Err(error);
            } else if is_interrupted() {
                return Ok(false);
            } else if began.elapsed() > START_TIMEOUT {
                return Err(Error::Slow(settings.dir.clone()));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(true)
    }

    /// A process that has ended since the last call. The others go on: seeing that is what a try-out is for.
    pub fn next_death(&mut self) -> Option<Error> {
        let (place, status) =
            self.processes.iter_mut().enumerate().find_map(|(place, it)| Some((place, it.ended()?)))?;
        let process = self.processes.remove(place);
        Some(Error::Ended {
            name: process.name.clone(),
            status,
            last_words: process.last_words(),
            log: process.log.clone(),
        })
    }

    /// Stops the brokers cleanly, and then etcd.
    pub fn stop(self) {
        let (etcd, brokers) = self.processes.into_iter().partition(|process| process.name == "etcd");
        Process::stop_all(brokers);
        Process::stop_all(etcd);
    }
}

impl Settings {
    fn unusable(&self, cause: io::Error) -> Error {
        Error::Directory { dir: self.dir.clone(), cause }
    }

    fn tethered(&self, program: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.tether_args).arg(std::process::id().to_string()).arg(program);
        command
    }

    fn start(&self, name: &str, command: &mut Command) -> Result<Process, Error> {
        Process::start(name, &self.dir, command)
            .map_err(|cause| Error::Spawn { name: name.to_owned(), cause })
    }

    fn start_etcd(&self, program: &Path, clients: SocketAddr, peers: SocketAddr) -> Result<Process, Error> {
        let mut command = self.tethered(program);
        // They would be about some other etcd, and it refuses those that repeat a flag.
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ETCD_")) {
            command.env_remove(name);
        }
        // Before 3.5 it does not start on arm64 without this.
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        command.args(["--name=local", "--data-dir=etcd"]).args([
            format!("--listen-client-urls=http://{clients}"),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=http://{peers}"),
            format!("--initial-advertise-peer-urls=http://{peers}"),
            format!("--initial-cluster=local=http://{peers}"),
        ]);
        self.start("etcd", &mut command)
    }

    /// Its settings go in a file, from which the user can start it again.
    fn start_broker(
        &self,
        id: u16,
        address: SocketAddr,
        http: SocketAddr,
        etcd: SocketAddr,
    ) -> Result<Process, Error> {
        let (name, file) = (format!("broker-{id}"), format!("broker-{id}.properties"));
        let mut properties = format!(
            "node.id={id}\nlisteners=PLAINTEXT://{address}\nhttp.listener={http}\netcd.endpoints={etcd}\n\
             log.dirs={name}\nshard.count=2\ndefault.replication.factor=3\nmin.insync.replicas=2\n"
        );
        for (key, value) in &self.overrides {
            properties += &format!("{}={}\n", escaped(key), escaped(value));
        }
        fs::write(self.dir.join(&file), properties).map_err(|cause| self.unusable(cause))?;
        self.start(&name, self.tethered(&self.program).args(["serve", &file]))
    }
}

/// As a key or value of a properties file.
fn escaped(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() || b".,-_/".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}

/// An absolute path, since the processes run in another directory.
fn find(program: &Path) -> Option<PathBuf> {
    let candidates = match program.components().count() {
        1 => env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).collect(),
        _ => vec![program.to_owned()],
    };
    path::absolute(candidates.into_iter().find(|path| path.is_file())?).ok()
}

fn lock(dir: &Path) -> io::Result<File> {
    fs::create_dir_all(dir)?;
    let file = File::open(dir)?;
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another local cluster is running in it")),
        locked => locked.map(|()| file).map_err(io::Error::from),
    }
}

fn sees_all(broker: SocketAddr) -> bool {
    let mut config = ClientConfig::new(broker.to_string());
    (config.connect_timeout, config.api_timeout) = (Duration::from_millis(500), Duration::from_millis(500));
    Admin::connect(config).and_then(|admin| admin.describe_cluster()).is_ok_and(|cluster| {
        let running = cluster.brokers.iter().filter(|broker| !broker.is_fenced);
        cluster.controller.is_some() && running.count() >= usize::from(BROKERS)
    })
}
