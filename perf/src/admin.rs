//! The single requests that prepare and check a measurement.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use shardlog_bench::{NewTopic, Topic};
use shardlog_client::blocking::Connection;
use shardlog_wire::batch::BatchBuilder;
use shardlog_wire::messages::create_partitions_request::CreatePartitionsTopic;
use shardlog_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use shardlog_wire::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use shardlog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use shardlog_wire::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, FetchRequest, IncrementalAlterConfigsRequest,
    ProduceRequest, TopicName,
};
use shardlog_wire::{Compression, ErrorCode, Offset, Request};

use crate::Setup;
use crate::load::Round;
use crate::server::Server;

pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32;
/// Kafka refuses to create a topic of 10,000 in one step.
const PARTITIONS_AT_ONCE: i32 = 5000;

/// Tries every `pause` until `attempt` succeeds, or gives its last error after `limit`.
pub fn retry<T>(pause: Duration, limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < limit => thread::sleep(pause),
            outcome => return outcome,
        }
    }
}

impl Server {
    /// Waits for the broker to start, and returns how long after launch it acknowledged a record.
    pub fn first_acknowledgement(&self) -> Result<Duration> {
        let attempt = || {
            let acknowledged = self.create("first", 1, &[]).and_then(|_| self.append("first", b"key"));
            // There is no use in waiting for a process that has ended.
            if self.meter.resident_mib().is_err() { Ok(acknowledged) } else { acknowledged.map(Ok) }
        };
        retry(Duration::from_millis(1), TIMEOUT, attempt)
            .flatten()
            .with_context(|| self.blame("the start"))?;
        Ok(self.launched.elapsed())
    }

    /// Creates a topic if it is missing, and waits until it is served.
    pub fn create(&self, topic: &str, partitions: i32, configs: &[(&str, &str)]) -> Result<Topic> {
        let configs = configs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let (address, first) = (std::slice::from_ref(&self.address), partitions.min(PARTITIONS_AT_ONCE));
        let new = NewTopic { partitions: Some(first), replication_factor: Some(1), configs };
        let created = Topic::open(address, topic, Some(&new), TIMEOUT)?;
        if first == partitions {
            return Ok(created);
        }
        let more = CreatePartitionsTopic::default()
            .with_name(name(topic))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![more]).with_timeout_ms(TIMEOUT_MS);
        self.call(&request, 3)?.results.iter().try_for_each(|answer| check(answer.error_code))?;
        let grown = NewTopic { partitions: Some(partitions), ..new };
        retry(Duration::from_millis(200), TIMEOUT, || Ok(Topic::open(address, topic, Some(&grown), TIMEOUT)?))
    }

    /// Appends one record to each partition.
    pub fn write_to_each(&self, setup: &Setup, topic: &str, partitions: i32) -> Result<()> {
        let line =
            format!("produce --batch-size 0 --connections 1 --duration 600 --num-records {partitions}");
        Round::run(setup, self, topic, &line).map(drop)
    }

    /// Deletes a topic, and waits until its files are gone.
    pub fn delete(&self, topic: &str) -> Result<()> {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]).with_timeout_ms(TIMEOUT_MS);
        self.call(&request, 5)?.responses.iter().try_for_each(|answer| check(answer.error_code))?;
        retry(Duration::from_millis(100), TIMEOUT, || {
            ensure!(self.partition_dirs(topic)?.is_empty(), "{} keeps the files of topic {topic}", self.name);
            Ok(())
        })
    }

    pub fn configure(&self, topic: &str, configs: &[(&str, &str)]) -> Result<()> {
        const TOPIC: i8 = 2;
        let set = |&(key, value): &(&str, &str)| {
            AlterableConfig::default()
                .with_name(key.to_owned().into())
                .with_value(Some(value.to_owned().into()))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(name(topic).0)
            .with_configs(configs.iter().map(set).collect());
        let response =
            self.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]), 1)?;
        response.responses.iter().try_for_each(|answer| check(answer.error_code))
    }

    /// Appends one record to partition 0.
    pub fn append(&self, topic: &str, key: &[u8]) -> Result<()> {
        let mut batch = BatchBuilder::default();
        batch.push(shardlog_wire::now_ms(), Some(key), Some(b"value"), &[]);
        let data =
            PartitionProduceData::default().with_records(Some(batch.finish(Compression::None, None).into()));
        let data = TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![data]);
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data]);
        let response = self.call(&request, 9)?;
        let answer = response.responses.iter().flat_map(|topic| &topic.partition_responses).next();
        check(answer.context("the reply names no partition")?.error_code)
    }

    /// The batches of partition 0 from `offset` on: up to `max_bytes`, but at least one.
    pub fn read(&self, topic: &str, offset: Offset, max_bytes: i32) -> Result<Bytes> {
        self.read_partition(topic, 0, offset, max_bytes)
    }

    pub fn read_partition(&self, topic: &str, index: i32, offset: Offset, max_bytes: i32) -> Result<Bytes> {
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(max_bytes);
        let asked = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
        let response = self.call(&FetchRequest::default().with_topics(vec![asked]), 12)?;
        let answer = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        let answer = answer.context("the reply names no partition")?;
        check(answer.error_code).map(|()| answer.records.unwrap_or_default())
    }

    pub fn call<R: Request>(&self, request: &R, max_version: i16) -> Result<R::Response> {
        Ok(Connection::open(&self.address, "shardlog-perf", TIMEOUT)?.call(request, max_version)?)
    }
}

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

pub fn check(code: i16) -> Result<()> {
    ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(code).context("the broker refused a request"))
}
