//! ElectLeaders. v0 has only preferred elections, and no error of the whole request. A null list means every
//! partition, and the reply then leaves out those that needed no election.

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Election, Image, Partition, Refusal};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::elect_leaders_request::TopicPartitions;
use shardlog_wire::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use shardlog_wire::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::Context;
use super::partition_changes::{ask_in_turns, find};
use super::reply::{status, topic_name};
use crate::security::On;

pub async fn handle(cx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let kind = cx.rights.require(Operation::Alter, On::Cluster).and(match request.election_type {
        0 => Ok(Election::Preferred),
        1 => Ok(Election::Unclean),
        _ if request.topic_partitions.as_ref().is_some_and(Vec::is_empty) => Ok(Election::Preferred),
        other => Err(Refusal::new(ErrorCode::InvalidRequest, format!("Unknown election type {other}"))),
    });
    let kind = match kind {
        Ok(kind) => kind,
        Err(refusal) => {
            let code = if cx.version >= 1 { refusal.code.code() } else { 0 };
            let asked = request.topic_partitions.unwrap_or_default();
            return reply(asked, std::iter::repeat(Err(refusal))).with_error_code(code);
        }
    };
    let (image, is_about_all) = (cx.image(), request.topic_partitions.is_none());
    let asked = request.topic_partitions.unwrap_or_else(|| all_in_need(&image, kind));
    let checked =
        asked.iter().flat_map(|it| it.partitions.iter().map(|&index| find(&image, &it.topic, index)));
    let (outcomes, whole) =
        ask_in_turns(checked.collect(), async |which| cx.controller.elect_leaders(kind, which).await).await;
    let mut response = reply(asked, outcomes.into_iter());
    for topic in response.replica_election_results.iter_mut().filter(|_| is_about_all) {
        topic.partition_result.retain(|result| result.error_code != ErrorCode::ElectionNotNeeded.code());
    }
    response.with_error_code(if cx.version >= 1 { status(&whole).0 } else { 0 })
}

/// Every topic, as in Kafka's reply, even if none of its partitions is in need.
fn all_in_need(image: &Image, kind: Election) -> Vec<TopicPartitions> {
    let is_in_need = |partition: &Partition| match kind {
        Election::Preferred => partition.leader != partition.replicas.first().copied(),
        Election::Unclean => partition.leader.is_none(),
    };
    let topics = image.topics().map(|topic| {
        let indexes = topic.partitions_with_ids().filter(|(_, it)| is_in_need(it)).map(|(id, _)| id.index);
        TopicPartitions::default().with_topic(topic_name(&topic.name)).with_partitions(indexes.collect())
    });
    topics.collect()
}

fn reply(
    asked: Vec<TopicPartitions>,
    mut outcomes: impl Iterator<Item = Result<(), Refusal>>,
) -> ElectLeadersResponse {
    let topics = asked.into_iter().map(|TopicPartitions { topic, partitions, .. }| {
        let results = partitions.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = status(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default().with_topic(topic).with_partition_result(results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}
