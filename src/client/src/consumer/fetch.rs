//! One Fetch request, and its reply matched to what was asked.

use std::collections::HashMap;

use shardlog_wire::messages::FetchRequest;
use shardlog_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use shardlog_wire::messages::fetch_response::PartitionData;

use super::{ConsumerConfig, IsolationLevel};
use crate::cluster::{Cluster, Lane};
use crate::config::wire_millis;
use crate::error::check;
use crate::metadata::Route;
use crate::{BrokerId, LeaderEpoch, Offset, Result, TopicId, TopicPartition, text};

const FIRST_WITH_LAST_EPOCH: i16 = 12;
const LAST_WITH_NAMES: i16 = 12;
/// The first whose errors name the new leader (KIP-951).
const NEWEST: i16 = 16;

/// One partition of a request.
#[derive(Debug)]
pub(super) struct Asked {
    pub partition: TopicPartition,
    pub route: Route,
    pub offset: Offset,
    /// That of the record before `offset`.
    pub last_epoch: Option<LeaderEpoch>,
}

pub(super) async fn fetch(
    cluster: &Cluster,
    config: &ConsumerConfig,
    broker: BrokerId,
    asked: Vec<Asked>,
) -> Result<Vec<(Asked, PartitionData)>> {
    let connection = cluster.broker(broker, Lane::Records).await?;
    let has_ids = asked.iter().all(|asked| asked.route.topic_id.is_some());
    let version =
        connection.versions().highest::<FetchRequest>(if has_ids { NEWEST } else { LAST_WITH_NAMES })?;
    let request = request(config, version, &asked);
    let response = connection.call_parked(&request, version, config.fetch_max_wait).await?;
    check(response.error_code, None, "a fetch")?;
    for node in &response.node_endpoints {
        cluster.note_broker(BrokerId(node.node_id.0), &node.host, node.port);
    }

    let names: HashMap<_, _> =
        asked.iter().filter_map(|it| Some((it.route.topic_id?, it.partition.topic.clone()))).collect();
    let mut asked: HashMap<_, _> = asked.into_iter().map(|it| (it.partition.clone(), it)).collect();
    let mut answers = Vec::new();
    for topic in response.responses {
        let name =
            names.get(&TopicId(topic.topic_id)).cloned().unwrap_or_else(|| topic.topic.as_str().into());
        answers.extend(topic.partitions.into_iter().filter_map(|mut data| {
            data.aborted_transactions.take_if(|_| config.isolation_level == IsolationLevel::ReadUncommitted);
            Some((asked.remove(&TopicPartition::new(name.clone(), data.partition_index))?, data))
        }));
    }
    Ok(answers)
}

fn request(config: &ConsumerConfig, version: i16, asked: &[Asked]) -> FetchRequest {
    let entry = |asked: &Asked| {
        let last_epoch = asked.last_epoch.filter(|_| version >= FIRST_WITH_LAST_EPOCH);
        FetchPartition::default()
            .with_partition(asked.partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(asked.route.epoch))
            .with_fetch_offset(asked.offset.0)
            .with_last_fetched_epoch(LeaderEpoch::to_wire(last_epoch))
            .with_partition_max_bytes(config.max_partition_fetch_bytes as i32)
    };
    let same_topic = |one: &Asked, next: &Asked| {
        one.partition.topic == next.partition.topic && one.route.topic_id == next.route.topic_id
    };
    let topics = asked.chunk_by(same_topic).map(|asked| {
        FetchTopic::default()
            .with_topic(text(&asked[0].partition.topic).into())
            .with_topic_id(asked[0].route.topic_id.map(|id| id.0).unwrap_or_default())
            .with_partitions(asked.iter().map(entry).collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(wire_millis(config.fetch_max_wait))
        .with_min_bytes(config.fetch_min_bytes as i32)
        .with_max_bytes(config.fetch_max_bytes as i32)
        .with_isolation_level(config.isolation_level as i8)
        .with_rack_id(text(config.rack.as_deref().unwrap_or_default()))
        .with_topics(topics.collect())
}
