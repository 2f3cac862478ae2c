//! Common requests with workable defaults, valid at every version. Adjust them with `with_*`.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

/// The timeout that requests ask for.
pub const TIMEOUT_MS: i32 = 60_000;

/// ListOffsets' special timestamps.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

/// Any of the protocol's string types: `StrBytes`, `TopicName`, `GroupId`.
pub fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.into()).into()
}

/// A topic by both of its names, since newer versions send only the id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

pub fn creatable_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect())
}

pub fn create_topics(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(topics)
}

/// Allows auto-creation, as versions below 4 must.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// With `acks=all`.
pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches
        .into_iter()
        .map(|(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch)));
    let topic = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// From `(partition, offset)` pairs: no wait, no session, 1 MiB a partition.
pub fn fetch(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = positions.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic])
}

/// From `(partition, timestamp)` pairs.
pub fn list_offsets(topic: &Topic, queries: impl IntoIterator<Item = (i32, i64)>) -> ListOffsetsRequest {
    let partitions = queries.into_iter().map(|(partition, timestamp)| {
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp)
    });
    let topic =
        ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(partitions.collect());
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}
