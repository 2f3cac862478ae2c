//! The brokers, the three members of etcd and the clients, each kind on hosts of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use shardlog_harness::{Etcd, PATIENCE};

use crate::Setup;
use crate::network::{self, Host};
use crate::node::Node;

pub const KAFKA_PORT: u16 = 9092;
pub const HTTP_PORT: u16 = 9644;
pub const HTTP_TOKEN: &str = "only-within-the-namespaces";
pub const ETCD_PORT: u16 = 2379;
pub const ETCD_MEMBERS: usize = 3;

/// What `docs/cluster.md` asks for, and then timers so short that what they start happens often.
const SETTINGS: &[&str] = &[
    "default.replication.factor=3",
    "min.insync.replicas=2",
    "auto.create.topics.enable=false",
    "offsets.topic.num.partitions=3",
    "offsets.topic.segment.bytes=1048576",
    "transaction.state.log.num.partitions=3",
    "transaction.state.log.segment.bytes=1048576",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.min.heartbeat.interval.ms=200",
    "group.consumer.heartbeat.interval.ms=200",
    "group.consumer.min.session.timeout.ms=6000",
    "group.consumer.session.timeout.ms=6000",
    "leader.imbalance.check.interval.seconds=3",
    "log.cleaner.backoff.ms=1000",
    "log.flush.offset.checkpoint.interval.ms=5000",
    "log.segment.delete.delay.ms=1000",
    "replica.lag.time.max.ms=3000",
    "replica.socket.timeout.ms=3000",
];

pub struct Server {
    pub node: Node,
    pub host: Host,
    pub data: PathBuf,
}

pub struct Cluster {
    pub clients: Vec<Node>,
    pub client_host: Host,
    /// A broker's id is its index here.
    pub brokers: Vec<Server>,
    pub etcd: Vec<Server>,
}

impl Cluster {
    /// Starts the servers, and does not wait for them.
    pub fn start(setup: &Setup, settings: &[&str]) -> Result<Self> {
        network::start_router()?;
        let hosts = (0..ETCD_MEMBERS).map(|id| Host::new(100 + id)).collect::<Result<Vec<_>>>()?;
        let peers =
            hosts.iter().enumerate().map(|(id, host)| format!("etcd-{id}=http://{}:2380", host.address));
        let peers = peers.collect::<Vec<_>>().join(",");
        let etcd: Vec<_> = (0..).zip(hosts).map(|(id, host)| etcd_member(setup, id, host, &peers)).collect();

        let endpoints = format!("etcd.endpoints={}", addresses(&etcd, ETCD_PORT).join(","));
        let settings = [SETTINGS, settings, &[endpoints.as_str()]].concat();
        let brokers = (0..setup.brokers).map(|id| broker(setup, id, &settings)).collect::<Result<_>>()?;
        let mut cluster = Self { clients: Vec::new(), client_host: Host::new(200)?, brokers, etcd };
        cluster.tend()?;
        Ok(cluster)
    }

    /// Each broker's, for Kafka's protocol.
    pub fn addresses(&self) -> Vec<String> {
        addresses(&self.brokers, KAFKA_PORT)
    }

    pub fn tend(&mut self) -> Result<()> {
        for server in self.etcd.iter_mut().chain(&mut self.brokers) {
            server.node.tend(&server.host)?;
        }
        self.clients.iter_mut().try_for_each(|client| client.tend(&self.client_host))
    }

    /// Repeats `attempt` until it succeeds, and tends the processes meanwhile.
    pub fn until<T>(&mut self, what: &str, mut attempt: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            self.tend()?;
            match attempt(self) {
                Err(_) if started.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(100)),
                outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
            }
        }
    }

    pub fn sleep_until(&mut self, end: Instant) -> Result<()> {
        loop {
            self.tend()?;
            let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(()) };
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
    }
}

pub fn addresses(servers: &[Server], port: u16) -> Vec<String> {
    servers.iter().map(|server| format!("{}:{port}", server.host.address)).collect()
}

fn etcd_member(setup: &Setup, id: usize, host: Host, peers: &str) -> Server {
    let name = format!("etcd-{id}");
    let data = setup.dir.join(&name);
    let [clients, peer] = [ETCD_PORT, 2380].map(|port| format!("http://{}:{port}", host.address));
    let mut etcd = Command::new(Etcd::program());
    etcd.args(["--name", &name, "--initial-cluster", peers]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    etcd.args(["--logger", "zap", "--log-level", "error", "--data-dir"]).arg(&data);
    Server { node: Node::new(name, etcd, &setup.dir), host, data }
}

fn broker(setup: &Setup, id: usize, settings: &[&str]) -> Result<Server> {
    let (name, host) = (format!("broker-{id}"), Host::new(id)?);
    let data = setup.dir.join(&name);
    let turn = (setup.seed % 12) as usize + id;
    let own = [
        format!("node.id={id}"),
        format!("log.dirs={}", data.display()),
        format!("listeners=PLAINTEXT://{}:{KAFKA_PORT}", host.address),
        format!("http.listener={}:{HTTP_PORT}", host.address),
        format!("http.token={HTTP_TOKEN}"),
        format!("shard.count={}", 2 + turn % 2),
        format!("log.io.mode={}", if turn.is_multiple_of(3) { "direct" } else { "buffered" }),
    ];
    let mut serve = Command::new(&setup.binary);
    serve.arg("serve");
    for setting in settings.iter().copied().chain(own.iter().chain(&setup.overrides).map(String::as_str)) {
        serve.args(["--override", setting]);
    }
    Ok(Server { node: Node::new(name, serve, &setup.dir), host, data })
}
