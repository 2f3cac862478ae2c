//! The broker's settings: Kafka's keys and defaults, read once at start-up into a [`Config`].
//!
//! The keys themselves are defined in `shardlog_cluster::config`, since the controller checks them too.

mod balancing;
mod cluster;
mod coordinators;
mod listeners;
mod monitoring;
pub mod properties;
mod replication;
mod security;
mod source;
#[cfg(test)]
mod tests;
mod unsupported;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

pub use balancing::BalancingConfig;
pub use cluster::ClusterConfig;
pub use coordinators::{GroupsConfig, InternalTopic, TransactionsConfig};
pub use listeners::{Address, Listener};
pub use monitoring::MonitoringConfig;
pub use replication::ReplicationConfig;
pub use security::{Authorizer, Door, Security};
use shardlog_cluster::config::{InvalidConfig, address_limits, broker_key, check_topic_settings};
use shardlog_cluster::{Image, Settings, Topic, TopicConfig};
use shardlog_security::ClientSecurity;
use shardlog_shards::topology::CpuChoice;
use shardlog_wire::BrokerId;
use source::Source;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}; name a properties file, or none for the defaults", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{}, {cause}", file.display())]
    Malformed { file: PathBuf, cause: properties::BadEscape },
    #[error("{}", one_line(.0))]
    Invalid(InvalidConfig),
}

/// Errors quote values and file names, which may hold line breaks.
pub(crate) fn one_line(error: &impl ToString) -> String {
    error.to_string().replace(char::is_control, "\u{fffd}")
}

/// Each field is the key of much the same name; `docs/configuration.md` describes them.
#[derive(Clone)]
pub struct Config {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    /// Never empty.
    pub listeners: Vec<Listener>,
    /// The name of one of `listeners`.
    pub inter_broker_listener: String,
    /// How to connect to that listener.
    pub inter_broker: ClientSecurity,
    pub security: Arc<Security>,
    /// Dynamic, like the next two: see [`Config::in_force`].
    pub max_connections: usize,
    pub max_connections_per_ip: usize,
    pub max_connections_of: BTreeMap<IpAddr, usize>,
    pub http_listener: Option<Address>,
    pub http_token: Option<String>,
    pub shard_cpus: CpuChoice,
    pub shard_count: Option<usize>,
    pub shard_realtime: bool,
    pub shard_spin: Duration,
    /// With direct I/O, the size of each shard's cache.
    pub direct_cache_bytes: Option<usize>,
    /// Whether busy logs may be padded. Never with direct I/O, which has its own reason to.
    pub log_padding: bool,
    pub balancing: BalancingConfig,
    /// Dynamic: see [`Config::in_force`].
    pub monitoring: MonitoringConfig,

    pub socket_listen_backlog: u32,
    pub socket_request_max_bytes: usize,
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_congestion_control: Option<String>,
    pub queued_max_request_bytes: Option<usize>,
    pub connections_max_idle: Option<Duration>,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub max_request_partitions: usize,

    pub log_dir_min_free_bytes: Option<u64>,
    pub log_scrub_interval: Option<Duration>,
    pub log_checkpoint_interval: Duration,
    pub log_retention_check_interval: Duration,
    pub log_initial_task_delay: Duration,
    pub log_cleaner_enable: bool,
    /// Dynamic: see [`Config::in_force`].
    pub log_cleaner_backoff: Duration,
    /// Dynamic: see [`Config::in_force`].
    pub log_cleaner_dedupe_buffer_bytes: usize,
    /// Dynamic: see [`Config::in_force`].
    pub producer_id_expiration: Duration,
    pub producer_id_expiration_check_interval: Duration,

    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i32,
    pub groups: GroupsConfig,
    pub transactions: TransactionsConfig,
    pub session_timeout: Duration,
    pub replication: ReplicationConfig,
    pub cluster: ClusterConfig,

    /// The file and the overrides, as given.
    pub settings: Settings,
}

/// Leaves out the settings, which hold passwords.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("node_id", &self.node_id).finish_non_exhaustive()
    }
}

impl Config {
    /// Reads a properties file, if there is one, and lays `overrides` over it.
    pub fn load(file: Option<&Path>, overrides: &[(String, String)]) -> Result<Config, ConfigError> {
        let mut settings = Settings::new();
        if let Some(file) = file {
            let bytes =
                fs::read(file).map_err(|cause| ConfigError::Unreadable { file: file.into(), cause })?;
            settings = properties::parse(&bytes)
                .map_err(|cause| ConfigError::Malformed { file: file.into(), cause })?;
        }
        settings
            .extend(overrides.iter().map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())));
        Config::new(settings).map_err(ConfigError::Invalid)
    }

    /// Opens the files that security settings name, and may fetch keys.
    pub fn new(settings: Settings) -> Result<Config, InvalidConfig> {
        Config::read(settings, None)
    }

    /// Takes what no dynamic setting can change, and what is slow to load, from `running`.
    fn read(settings: Settings, running: Option<&Config>) -> Result<Config, InvalidConfig> {
        unsupported::refuse_harmful(&settings)?;
        for (name, text) in &settings {
            broker_key(name).map(|known| known.key.parse(text)).transpose()?;
        }
        check_topic_settings(&Settings::new(), &[&settings])?;
        let source = Source(&settings);
        let idle = "connections.max.idle.ms";
        let listeners = listeners::for_clients(&source)?;
        let between_brokers = listeners::between_brokers(&source, &listeners)?;
        let (security, inter_broker) = match running {
            Some(running) => (running.security.clone(), running.inter_broker.clone()),
            None => {
                let security = Security::read(&source, &listeners)?.into();
                match security::between_brokers(&source, between_brokers) {
                    // A single node has no others.
                    Err(_) if !source.is_set("etcd.endpoints") => (security, ClientSecurity::default()),
                    inter_broker => (security, inter_broker?),
                }
            }
        };
        let overrides = source.text("max.connections.per.ip.overrides");
        Ok(Config {
            node_id: node_id(&source)?,
            rack: source.text("broker.rack").map(str::to_owned),
            log_dirs: log_dirs(&source)?,
            inter_broker_listener: between_brokers.name.clone(),
            inter_broker,
            security,
            max_connections: source.number("max.connections"),
            max_connections_per_ip: source.number("max.connections.per.ip"),
            max_connections_of: overrides.and_then(address_limits).unwrap_or_default(),
            listeners,
            http_listener: listeners::http(&source)?,
            http_token: http_token(&source)?,
            balancing: BalancingConfig::read(&source)?,
            monitoring: MonitoringConfig::read(&source),
            shard_cpus: shard_cpus(&source)?,
            shard_count: source.optional("shard.count"),
            shard_realtime: source.text("shard.realtime") == Some("auto"),
            shard_spin: Duration::from_micros(source.number("shard.spin.us")),
            direct_cache_bytes: (source.text("log.io.mode") == Some("direct"))
                .then(|| source.number("log.io.cache.bytes")),
            log_padding: source.flag("log.io.padding") && source.text("log.io.mode") != Some("direct"),
            socket_listen_backlog: source.number("socket.listen.backlog.size"),
            socket_request_max_bytes: source.number("socket.request.max.bytes"),
            socket_send_buffer_bytes: source.positive("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: source.positive("socket.receive.buffer.bytes"),
            socket_congestion_control: source.text("socket.congestion.control").map(str::to_owned),
            queued_max_request_bytes: source.positive("queued.max.request.bytes"),
            connections_max_idle: source.positive(idle).map(|_| source.millis(idle)),
            fetch_max_bytes: source.number("fetch.max.bytes"),
            fetch_session_slots: source.number("max.incremental.fetch.session.cache.slots"),
            max_request_partitions: source.number("max.request.partition.size.limit"),
            log_dir_min_free_bytes: source.optional("log.dir.min.free.bytes"),
            log_scrub_interval: Some(source.millis("log.scrub.interval.ms")).filter(|it| !it.is_zero()),
            log_checkpoint_interval: source.millis("log.flush.offset.checkpoint.interval.ms"),
            log_retention_check_interval: source.millis("log.retention.check.interval.ms"),
            log_initial_task_delay: source.millis("log.initial.task.delay.ms"),
            log_cleaner_enable: source.flag("log.cleaner.enable"),
            log_cleaner_backoff: source.millis("log.cleaner.backoff.ms"),
            log_cleaner_dedupe_buffer_bytes: source.number("log.cleaner.dedupe.buffer.size"),
            producer_id_expiration: source.millis("producer.id.expiration.ms"),
            producer_id_expiration_check_interval: source.millis("producer.id.expiration.check.interval.ms"),
            auto_create_topics: source.flag("auto.create.topics.enable"),
            delete_topic_enable: source.flag("delete.topic.enable"),
            num_partitions: source.number("num.partitions"),
            default_replication_factor: source.number("default.replication.factor"),
            groups: GroupsConfig::read(&source)?,
            transactions: TransactionsConfig::read(&source),
            replication: ReplicationConfig::read(&source)?,
            session_timeout: source.millis("broker.session.timeout.ms"),
            cluster: running.map_or_else(|| cluster::read(&source), |running| Ok(running.cluster.clone()))?,
            settings: settings.clone(),
        })
    }

    /// Whether a listener is the inter-broker one, and clients have another.
    pub fn is_kept_for_brokers(&self, listener: usize) -> bool {
        self.listeners.len() > 1 && self.listeners[listener].name == self.inter_broker_listener
    }

    /// The keys that were set and have no meaning here.
    pub fn ignored_keys(&self) -> Vec<&str> {
        self.settings
            .keys()
            .map(String::as_str)
            .filter(|name| unsupported::is_ignored(name, &self.security))
            .collect()
    }

    /// This broker's settings, strongest first: dynamic, dynamic default, static.
    pub fn layers<'a>(&'a self, image: &'a Image) -> [&'a Settings; 3] {
        image.setting_layers(self.node_id, &self.settings)
    }

    /// What a topic's logs obey on this broker. It changes with the topic's settings and with
    /// `image.broker_settings`. It parses text, so keep the result.
    pub fn topic_config(&self, image: &Image, topic: &Topic) -> TopicConfig {
        TopicConfig::resolve(&topic.settings, &self.layers(image))
    }

    /// This config with the image's dynamic settings laid over it. It parses text, so keep the result for as
    /// long as `image.broker_settings` is the same.
    pub fn in_force(&self, image: &Image) -> Config {
        // Only what a `Config` holds. Another key, such as one that a start would refuse, must not void the rest.
        let is_held = |(name, _): &(String, String)| {
            broker_key(name).is_some_and(|known| known.dynamic && !known.is_inherited())
        };
        let [own, defaults, file] = self.layers(image).map(Settings::clone);
        let merged = file.into_iter().chain(defaults.into_iter().chain(own).filter(is_held)).collect();
        // The controller checked them, but against the file of its day.
        let config = Config::read(merged, Some(self)).unwrap_or_else(|_| self.clone());
        Config { settings: self.settings.clone(), ..config }
    }
}

/// What `shardlog serve` runs with when given nothing.
impl Default for Config {
    fn default() -> Config {
        Config::new(Settings::new()).expect("the defaults are valid")
    }
}

fn node_id(source: &Source) -> Result<BrokerId, InvalidConfig> {
    let node: i32 = source.number("node.id");
    match source.number("broker.id") {
        -1 => Ok(BrokerId(node)),
        broker if broker == node || !source.is_set("node.id") => Ok(BrokerId(broker)),
        _ => Err(source.invalid("broker.id", &format!("node.id is {node}; set only one of the two"))),
    }
}

fn log_dirs(source: &Source) -> Result<Vec<PathBuf>, InvalidConfig> {
    let key = if source.0.contains_key("log.dirs") { "log.dirs" } else { "log.dir" };
    let dirs: Vec<_> =
        source.list(key).into_iter().filter(|dir| !dir.is_empty()).map(PathBuf::from).collect();
    if dirs.is_empty() { Err(source.invalid(key, "name at least one directory")) } else { Ok(dirs) }
}

fn http_token(source: &Source) -> Result<Option<String>, InvalidConfig> {
    match source.text("http.token").map(str::trim) {
        Some(token) if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) => {
            Err(InvalidConfig("http.token may hold only ASCII letters, digits and punctuation".into()))
        }
        token => Ok(token.map(str::to_owned)),
    }
}

fn shard_cpus(source: &Source) -> Result<CpuChoice, InvalidConfig> {
    let choice = source.text("shard.cpus").map_or(Some(CpuChoice::Allowed), CpuChoice::parse);
    choice.ok_or_else(|| source.invalid("shard.cpus", "write a list of CPU numbers, such as 0-3,8, or auto"))
}
