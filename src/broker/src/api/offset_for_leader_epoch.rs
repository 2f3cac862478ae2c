//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer tells that the log was cut back
//! under it (KIP-320).

use std::rc::Rc;

use shardlog_cluster::PartitionId;
use shardlog_cluster::access::Operation;
use shardlog_wire::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use shardlog_wire::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, code_of};

use super::Context;
use crate::security::On;
use crate::shard::Shard;

pub async fn handle(cx: &Context, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let view = cx.shard.view();
    let is_broker = cx.rights.may(Operation::ClusterAction, On::Cluster);
    let all = request.topics.iter().flat_map(|topic| {
        let route = match is_broker {
            true => view.route(&topic.topic).map(|route| &**route).ok_or(ErrorCode::UnknownTopicOrPartition),
            false => cx.route_for(&view, Operation::Describe, &topic.topic),
        };
        topic.partitions.iter().map(move |wanted| (route, wanted))
    });
    let questions = all.map(|(route, wanted)| {
        let (id, owner) = route?.locate(wanted.partition)?;
        Ok((
            id,
            owner,
            [
                LeaderEpoch::from_claim(wanted.current_leader_epoch),
                LeaderEpoch::from_wire(wanted.leader_epoch),
            ],
        ))
    });
    let mut answers = cx.shard.ask_owners(questions.collect(), epoch_end).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(answers.by_ref()).map(|(wanted, answer)| {
            let (epoch, end) = answer.ok().flatten().unzip();
            EpochEndOffset::default()
                .with_partition(wanted.partition)
                .with_error_code(code_of(&answer))
                .with_leader_epoch(LeaderEpoch::to_wire(epoch))
                .with_end_offset(Offset::to_wire(end))
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn epoch_end(
    shard: Rc<Shard>,
    id: PartitionId,
    [current, wanted]: [Option<LeaderEpoch>; 2],
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    shard.with_replica(id, |replica| {
        replica.role.leader_in(current)?;
        Ok(wanted.and_then(|wanted| replica.log.end_of_epoch(wanted)))
    })?
}
