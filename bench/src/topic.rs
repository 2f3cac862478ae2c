//! The topic under load: creates it, and finds its leaders and offsets. None of this is measured.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use shardlog_client::ClientSecurity;
use shardlog_client::blocking::Connection;
use shardlog_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use shardlog_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use shardlog_wire::messages::metadata_request::MetadataRequestTopic;
use shardlog_wire::messages::{
    CreateTopicsRequest, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use shardlog_wire::{ErrorCode, Offset};

use crate::CLIENT_ID;
use crate::error::{Error, Result};
use crate::workload::{DEFAULT_PARTITIONS, NewTopic, Target};

const METADATA_VERSION: i16 = 9;
const CREATE_TOPICS_VERSION: i16 = 5;
const LIST_OFFSETS_VERSION: i16 = 6;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const MAX_NAME_BYTES: usize = 249;

/// A topic as it was at one moment, when every partition was being served.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// By address, the brokers that lead partitions, with the offsets that each partition holds.
    pub leaders: BTreeMap<String, Vec<(i32, Range<Offset>)>>,
    timeout: Duration,
    security: ClientSecurity,
}

impl Topic {
    /// Finds the topic, and waits up to `timeout` for its leaders. If it is missing, creates `new`.
    pub fn open(
        bootstrap: &[String],
        name: &str,
        new: Option<&NewTopic>,
        timeout: Duration,
    ) -> Result<Topic> {
        Topic::open_secured(bootstrap, &ClientSecurity::default(), name, new, timeout)
    }

    pub(crate) fn of(target: &Target, new: Option<&NewTopic>) -> Result<Topic> {
        Topic::open_secured(&target.bootstrap, &target.security, &target.topic, new, target.timeout)
    }

    fn open_secured(
        bootstrap: &[String],
        security: &ClientSecurity,
        name: &str,
        new: Option<&NewTopic>,
        timeout: Duration,
    ) -> Result<Topic> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::Settings(format!("a topic's name has at most {MAX_NAME_BYTES} bytes")));
        }
        let mut topic =
            Topic { name: name.to_owned(), leaders: BTreeMap::new(), timeout, security: security.clone() };
        let mut connection = topic.connect_to_any(bootstrap)?;
        let metadata = topic.metadata(&mut connection)?;
        if metadata.topics.iter().any(|topic| topic.error_code == ErrorCode::UnknownTopicOrPartition.code()) {
            let missing = || Error::Settings(format!("there is no topic {name:?}; produce to it first"));
            topic.create(new.ok_or_else(missing)?, &metadata, &mut connection)?;
        }
        let began = Instant::now();
        loop {
            match topic.survey(&mut connection) {
                Err(Error::Topic { code, .. }) if code.is_retriable() && began.elapsed() < timeout => {
                    thread::sleep(Duration::from_millis(2).max(began.elapsed() / 50));
                }
                outcome => break outcome?,
            }
        }
        let count = topic.partitions().count();
        match new.and_then(|new| new.partitions) {
            Some(wanted) if wanted as usize != count => Err(Error::Settings(format!(
                "topic {name:?} exists with {count} partitions, not {wanted}; choose another topic"
            ))),
            _ => Ok(topic),
        }
    }

    /// Opens a topic that must hold records.
    pub(crate) fn open_filled(target: &Target) -> Result<Topic> {
        let topic = Topic::of(target, None)?;
        if topic.records() == 0 {
            return Err(Error::Settings(format!("topic {:?} is empty; produce to it first", topic.name)));
        }
        Ok(topic)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &(i32, Range<Offset>)> {
        self.leaders.values().flatten()
    }

    /// How many offsets its partitions span.
    pub fn records(&self) -> u64 {
        self.partitions().map(|(_, offsets)| (offsets.end - offsets.start).max(0) as u64).sum()
    }

    /// How many records have been added since, waiting for at least `expected`: without acks=all, a
    /// record is acknowledged before it is committed.
    pub(crate) fn growth(&self, expected: u64) -> Result<u64> {
        let began = Instant::now();
        loop {
            let mut found = 0;
            for (address, partitions) in &self.leaders {
                let indexes: Vec<_> = partitions.iter().map(|(index, _)| *index).collect();
                let ends = self.offsets(&mut self.connect(address)?, &indexes, LATEST)?;
                found += partitions
                    .iter()
                    .zip(ends)
                    .map(|((_, was), end)| (end - was.end).max(0) as u64)
                    .sum::<u64>();
            }
            if found >= expected {
                return Ok(found);
            } else if began.elapsed() > self.timeout {
                return Err(Error::Lost { written: expected, found, step: "stored" });
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn connect(&self, address: &str) -> Result<Connection> {
        Ok(Connection::open_secured(address, CLIENT_ID, self.timeout, &self.security)?)
    }

    fn connect_to_any(&self, addresses: &[String]) -> Result<Connection> {
        let none = Err(Error::Settings("no broker's address was given".to_owned()));
        addresses.iter().fold(none, |outcome, address| outcome.or_else(|_| self.connect(address)))
    }

    fn wire_name(&self) -> TopicName {
        TopicName(self.name.clone().into())
    }

    fn check(&self, code: i16) -> Result<()> {
        ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(self.unserved(code)))
    }

    fn unserved(&self, code: ErrorCode) -> Error {
        Error::Topic { topic: self.name.clone(), code }
    }

    fn metadata(&self, connection: &mut Connection) -> Result<MetadataResponse> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(self.wire_name()))]))
            .with_allow_auto_topic_creation(false);
        Ok(connection.call(&request, METADATA_VERSION)?)
    }

    fn create(&self, new: &NewTopic, cluster: &MetadataResponse, bootstrap: &mut Connection) -> Result<()> {
        let configs = new.configs.iter().cloned().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(self.wire_name())
            .with_num_partitions(new.partitions.unwrap_or(DEFAULT_PARTITIONS))
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let timeout_ms = self.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(timeout_ms);
        let controller = match address_of(cluster, cluster.controller_id.0) {
            Some(address) if cluster.brokers.len() > 1 => &mut self.connect(&address)?,
            _ => bootstrap,
        };
        for result in controller.call(&request, CREATE_TOPICS_VERSION)?.topics {
            let failure = ErrorCode::try_from_code(result.error_code);
            if let Some(code) = failure.filter(|code| *code != ErrorCode::TopicAlreadyExists) {
                let reason = result.error_message.map_or(code.to_string(), |text| text.to_string());
                return Err(Error::CreateTopic { topic: self.name.clone(), reason });
            }
        }
        Ok(())
    }

    fn survey(&mut self, connection: &mut Connection) -> Result<()> {
        let metadata = self.metadata(connection)?;
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for topic in &metadata.topics {
            self.check(topic.error_code)?;
            for partition in &topic.partitions {
                let leader = address_of(&metadata, partition.leader_id.0);
                let leader = leader.ok_or_else(|| self.unserved(ErrorCode::LeaderNotAvailable))?;
                led.entry(leader).or_default().push(partition.partition_index);
            }
        }
        if led.is_empty() {
            return Err(self.unserved(ErrorCode::LeaderNotAvailable));
        }
        self.leaders.clear();
        for (address, mut indexes) in led {
            indexes.sort_unstable();
            let leader = &mut self.connect(&address)?;
            let (starts, ends) =
                (self.offsets(leader, &indexes, EARLIEST)?, self.offsets(leader, &indexes, LATEST)?);
            let ranges = starts.into_iter().zip(ends).map(|(start, end)| start..end);
            self.leaders.insert(address, indexes.into_iter().zip(ranges).collect());
        }
        Ok(())
    }

    /// The offset at `timestamp` in each of these partitions.
    fn offsets(&self, leader: &mut Connection, indexes: &[i32], timestamp: i64) -> Result<Vec<Offset>> {
        let asked =
            |&index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.wire_name())
            .with_partitions(indexes.iter().map(asked).collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let mut found = BTreeMap::new();
        for answer in
            leader.call(&request, LIST_OFFSETS_VERSION)?.topics.iter().flat_map(|topic| &topic.partitions)
        {
            self.check(answer.error_code)?;
            found.insert(answer.partition_index, Offset(answer.offset));
        }
        let unanswered = || self.unserved(ErrorCode::UnknownTopicOrPartition);
        indexes.iter().map(|index| found.get(index).copied().ok_or_else(unanswered)).collect()
    }
}

fn address_of(cluster: &MetadataResponse, id: i32) -> Option<String> {
    let broker = cluster.brokers.iter().find(|broker| broker.node_id.0 == id)?;
    let (host, port) = (broker.host.as_str(), broker.port);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}
