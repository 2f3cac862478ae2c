//! DescribeProducers: the producers that a replica knows, and their open transactions.

use std::rc::Rc;

use foldhash::HashSet;
use shardlog_cluster::access::Operation;
use shardlog_cluster::{PartitionId, check_topic_name};
use shardlog_log::ProducerInfo;
use shardlog_wire::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use shardlog_wire::messages::{DescribeProducersRequest, DescribeProducersResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, code_of};

use super::Context;
use crate::shard::Shard;

pub async fn handle(cx: &Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let (view, mut seen) = (cx.shard.view(), HashSet::default());
    let each = request.topics.iter().flat_map(|topic| {
        let is_valid = check_topic_name(&topic.name).map_err(|_| ErrorCode::InvalidTopicException);
        let route = is_valid.and_then(|()| cx.route_for(&view, Operation::Read, &topic.name));
        topic.partition_indexes.iter().map(move |&index| (route, index))
    });
    let questions = each.map(|(route, index)| {
        let (id, owner) = route?.locate(index)?;
        // Each answer may be large.
        if seen.insert(id) { Ok((id, owner, ())) } else { Err(ErrorCode::InvalidRequest) }
    });
    let look = |shard: Rc<Shard>, id: PartitionId, ()| async move {
        shard.with_replica(id, |replica| Vec::from_iter(replica.log.producers()))
    };
    let mut answers = cx.shard.ask_owners(questions.collect(), look).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().zip(answers.by_ref()).map(|(&index, answer)| {
            let response =
                PartitionResponse::default().with_partition_index(index).with_error_code(code_of(&answer));
            let mut producers = answer.unwrap_or_default();
            producers.sort_unstable_by_key(|it| it.id);
            response.with_active_producers(producers.into_iter().map(describe).collect())
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn describe(producer: ProducerInfo) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(LeaderEpoch::to_wire(producer.coordinator_epoch))
        .with_current_txn_start_offset(Offset::to_wire(producer.transaction_start))
}
