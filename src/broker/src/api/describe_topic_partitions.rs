//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time (KIP-966).

use std::collections::BTreeSet;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Image, Topic, is_internal_topic};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use shardlog_wire::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::Context;
use super::metadata::why_missing;
use super::reply::{broker_id, broker_ids, topic_name};
use super::roster::Roster;
use crate::security::On;

pub async fn handle(
    cx: &Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = cx.image();
    let roster = Roster::of(cx, &image);
    let mut response = DescribeTopicPartitionsResponse::default();
    let named: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first_name, first_index) = match &request.cursor {
        None => ("", 0),
        Some(cursor)
            if cursor.partition_index >= 0
                && (named.is_empty() || named.contains(cursor.topic_name.as_str())) =>
        {
            (cursor.topic_name.as_str(), cursor.partition_index as usize)
        }
        Some(_) => {
            let refused = request
                .topics
                .iter()
                .map(|topic| failure(&topic.name, ErrorCode::InvalidRequest).with_is_internal(false));
            return response.with_topics(refused.collect());
        }
    };
    let all = image.topics().map(|topic| &*topic.name).take(if named.is_empty() { usize::MAX } else { 0 });
    let all = all.filter(|name| cx.rights.may(Operation::Describe, On::Topic(name)));
    let operations = |name: &str| cx.rights.operations_if(true, On::Topic(name));
    let mut room = (request.response_partition_limit.max(1) as usize).min(cx.config.max_request_partitions);
    let cursor = |name, index: usize| {
        Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index as i32)
    };
    for name in named.iter().copied().chain(all).skip_while(|&name| name < first_name) {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        if let Err(code) = cx.rights.demand(Operation::Describe, On::Topic(name)) {
            response.topics.push(failure(name, code).with_is_internal(false));
            continue;
        }
        let Some(topic) = image.topic(name) else {
            response
                .topics
                .push(failure(name, why_missing(name)).with_topic_authorized_operations(operations(name)));
            continue;
        };
        let start = if name == first_name { first_index } else { 0 };
        let described = describe(&image, &roster, topic, start, room);
        let end = start + described.partitions.len();
        room -= described.partitions.len();
        response.topics.push(described.with_topic_authorized_operations(operations(name)));
        if end < topic.partitions.len() {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
    }
    response
}

fn named(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(topic_name(name)))
        .with_is_internal(is_internal_topic(name))
}

fn failure(name: &str, error: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    named(name).with_error_code(error.code())
}

fn describe(
    image: &Image,
    roster: &Roster,
    topic: &Topic,
    start: usize,
    most: usize,
) -> DescribeTopicPartitionsResponseTopic {
    let partitions = topic.partitions_with_ids().skip(start).take(most).map(|(id, partition)| {
        // Kafka's "last known" are those that stopped uncleanly while they were eligible.
        let eligible = |stale| {
            let holders = partition.eligible.iter().filter(|holder| image.is_stale(holder) == stale);
            broker_ids(holders.map(|holder| &holder.broker))
        };
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(id.index)
            .with_leader_id(broker_id(roster.serving(partition.leader).ok()))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&*partition.replicas))
            .with_isr_nodes(broker_ids(partition.isr_brokers()))
            .with_eligible_leader_replicas(Some(eligible(false)))
            .with_last_known_elr(Some(eligible(true)))
            .with_offline_replicas(roster.offline(&partition.replicas))
    });
    named(&topic.name).with_topic_id(topic.id.0).with_partitions(partitions.collect())
}
