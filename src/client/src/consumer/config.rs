//! The consumer's settings.

use std::time::Duration;

use super::{Assignor, IsolationLevel};
use crate::config::{Property, require, require_known};
use crate::{ClientConfig, Place, Result};

/// The consumer's settings. Keys and defaults are those of Kafka's Java consumer where it has them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerConfig {
    pub client: ClientConfig,
    /// `group.id`: needed to subscribe and to commit.
    pub group_id: Option<String>,
    /// `auto.offset.reset`, latest: where to start without a commit, or when the position has left the
    /// log. `None` makes the poll fail instead, as it then does when records that were read have been lost.
    pub auto_offset_reset: Option<Place>,
    /// `isolation.level`, read_uncommitted. With read_committed, [`Place::Latest`] is the last stable offset,
    /// and a partition is not read while an open transaction holds a commit of the group's for it.
    pub isolation_level: IsolationLevel,
    /// `enable.auto.commit`, true: a poll commits what earlier polls returned, and so do a rebalance
    /// and a close.
    pub auto_commit: bool,
    /// `auto.commit.interval.ms`, 5 s.
    pub auto_commit_interval: Duration,
    /// `partition.assignment.strategy`, `range,roundrobin`: the assignors on offer, the preferred first.
    pub assignors: Vec<Assignor>,
    /// `session.timeout.ms`, 45 s: how soon the group replaces a member that has died.
    pub session_timeout: Duration,
    /// `heartbeat.interval.ms`, 3 s: how soon a member hears of a rebalance.
    pub heartbeat_interval: Duration,
    /// `max.poll.interval.ms`, 5 min: a member that does not poll for this long leaves its group.
    pub max_poll_interval: Duration,
    /// `max.poll.records`, 500.
    pub max_poll_records: usize,
    /// `fetch.min.bytes`, 1.
    pub fetch_min_bytes: u32,
    /// `fetch.max.wait.ms`, 500 ms: how long a broker waits for that many bytes.
    pub fetch_max_wait: Duration,
    /// `fetch.max.bytes`, 50 MiB. The consumer holds at most two fetches from each broker.
    pub fetch_max_bytes: u32,
    /// `max.partition.fetch.bytes`, 1 MiB.
    pub max_partition_fetch_bytes: u32,
    /// `client.rack`: lets leaders send the consumer to a replica in this rack.
    pub rack: Option<String>,
}

impl ConsumerConfig {
    /// The defaults, for brokers at `host:port[,host:port...]`.
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        ClientConfig::new(bootstrap_servers).into()
    }

    /// Sets a field by its key. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        require_known(self.set_if_known(key, value)?, key)
    }

    /// The same, for a file that other clients read too. Returns whether the key is known.
    pub fn set_if_known(&mut self, key: &str, value: &str) -> Result<bool> {
        let property = Property { key, value };
        match key {
            "group.id" => self.group_id = Some(value.to_owned()),
            "auto.offset.reset" => {
                let choices =
                    [("earliest", Some(Place::Earliest)), ("latest", Some(Place::Latest)), ("none", None)];
                self.auto_offset_reset = property.one_of(&choices)?;
            }
            "isolation.level" => {
                self.isolation_level = property.one_of(&[
                    ("read_uncommitted", IsolationLevel::ReadUncommitted),
                    ("read_committed", IsolationLevel::ReadCommitted),
                ])?;
            }
            "enable.auto.commit" => self.auto_commit = property.flag()?,
            "auto.commit.interval.ms" => self.auto_commit_interval = property.millis()?,
            "partition.assignment.strategy" => {
                let choices =
                    [Assignor::Range, Assignor::RoundRobin].map(|assignor| (assignor.name(), assignor));
                let names = value.split(',').map(|value| Property { key, value }.one_of(&choices));
                self.assignors = names.collect::<Result<_>>()?;
            }
            "session.timeout.ms" => self.session_timeout = property.millis()?,
            "heartbeat.interval.ms" => self.heartbeat_interval = property.millis()?,
            "max.poll.interval.ms" => self.max_poll_interval = property.millis()?,
            "max.poll.records" => self.max_poll_records = property.number()?,
            "fetch.min.bytes" => self.fetch_min_bytes = property.number()?,
            "fetch.max.wait.ms" => self.fetch_max_wait = property.millis()?,
            "fetch.max.bytes" => self.fetch_max_bytes = property.number()?,
            "max.partition.fetch.bytes" => self.max_partition_fetch_bytes = property.number()?,
            "client.rack" => self.rack = Some(value.to_owned()),
            _ => return self.client.set_if_known(key, value),
        }
        Ok(true)
    }

    pub(super) fn validate(&self) -> Result<()> {
        require(self.group_id.as_deref() != Some(""), "group.id must not be empty")?;
        require(!self.assignors.is_empty(), "partition.assignment.strategy must name an assignor")?;
        require(self.max_poll_records > 0, "max.poll.records must be at least 1")?;
        require(!self.max_poll_interval.is_zero(), "max.poll.interval.ms must be at least 1")?;
        require(
            !self.heartbeat_interval.is_zero() && self.heartbeat_interval < self.session_timeout,
            "heartbeat.interval.ms must be above 0 and below session.timeout.ms",
        )?;
        require(
            self.fetch_min_bytes.max(self.fetch_max_bytes).max(self.max_partition_fetch_bytes) <= 128 << 20,
            "fetch.min.bytes, fetch.max.bytes and max.partition.fetch.bytes must be at most 134217728",
        )?;
        require(
            !matches!(self.auto_offset_reset, Some(Place::Offset(_))),
            "auto.offset.reset cannot be an offset, which may be outside the log; seek instead",
        )
    }
}

impl From<ClientConfig> for ConsumerConfig {
    fn from(client: ClientConfig) -> Self {
        Self {
            client,
            group_id: None,
            auto_offset_reset: Some(Place::Latest),
            isolation_level: IsolationLevel::default(),
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            assignors: vec![Assignor::Range, Assignor::RoundRobin],
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            max_poll_records: 500,
            fetch_min_bytes: 1,
            fetch_max_wait: Duration::from_millis(500),
            fetch_max_bytes: 50 << 20,
            max_partition_fetch_bytes: 1 << 20,
            rack: None,
        }
    }
}
