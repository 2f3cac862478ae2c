//! ListOffsets: a partition's start, its end, or the offset for a time. v4 adds leader epochs, v7 the
//! largest timestamp, and v8 and v9 the two questions about tiered storage, of which there is none.

use std::rc::Rc;

use foldhash::HashMap;
use shardlog_cluster::access::Operation;
use shardlog_cluster::{Image, PartitionId};
use shardlog_log::{Error, TimeLookup, TimedOffset};
use shardlog_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use shardlog_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use shardlog_wire::messages::{ListOffsetsRequest, ListOffsetsResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, code_of};

use super::{Context, topic_name};
use crate::plane::significant;
use crate::shard::{Replica, Shard};

/// How this broker asks a leader, as a consumer would. Each topic's partitions must be next to each other.
pub fn request(image: &Image, ids: &[PartitionId], timestamp: i64) -> ListOffsetsRequest {
    let partition = |id: &PartitionId| {
        ListOffsetsPartition::default().with_partition_index(id.index).with_timestamp(timestamp)
    };
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
        let name = topic_name(&image.topic_by_id(ids[0].topic)?.name);
        Some(ListOffsetsTopic::default().with_name(name).with_partitions(ids.iter().map(partition).collect()))
    });
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}

#[derive(Clone, Copy)]
enum Question {
    Earliest,
    Latest,
    LargestTimestamp,
    LatestTiered,
    Time(i64),
}

pub async fn handle(cx: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions = HashMap::default();
    for topic in &request.topics {
        let keys = topic.partitions.iter().map(|wanted| (significant(&topic.name), wanted.partition_index));
        keys.for_each(|key| *mentions.entry(key).or_insert(0) += 1);
    }
    let view = cx.shard.view();
    let all = request.topics.iter().flat_map(|topic| {
        let route = cx.route_for(&view, Operation::Describe, &topic.name);
        topic.partitions.iter().map(move |wanted| (significant(&topic.name), route, wanted))
    });
    let questions = all.map(|(name, route, wanted)| {
        if let Err(code @ ErrorCode::TopicAuthorizationFailed) = route {
            return Err(code);
        }
        if mentions[&(name, wanted.partition_index)] > 1 {
            return Err(ErrorCode::InvalidRequest);
        }
        let question = match (wanted.timestamp, cx.version) {
            (-1, _) => Question::Latest,
            (-2, _) | (-4, 8..) => Question::Earliest,
            (-3, 7..) => Question::LargestTimestamp,
            (-5, 9..) => Question::LatestTiered,
            (time @ 0.., _) => Question::Time(time),
            _ => return Err(ErrorCode::UnsupportedVersion),
        };
        let (id, owner) = route?.locate(wanted.partition_index)?;
        Ok((
            id,
            owner,
            (question, LeaderEpoch::from_claim(wanted.current_leader_epoch), request.isolation_level == 1),
        ))
    });
    let mut answers = cx.shard.ask_owners(questions.collect(), look_up).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(answers.by_ref()).map(|(wanted, answer)| {
            let answer = answer.map_err(|code| match code {
                ErrorCode::OffsetNotAvailable if cx.version < 5 => ErrorCode::LeaderNotAvailable,
                code => code,
            });
            let found = answer.ok().flatten();
            let epoch = found.and_then(|found| found.leader_epoch).filter(|_| cx.version >= 4);
            ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code_of(&answer))
                .with_offset(Offset::to_wire(found.map(|found| found.offset)))
                .with_timestamp(found.map_or(-1, |found| found.timestamp))
                .with_leader_epoch(LeaderEpoch::to_wire(epoch))
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

enum Plan {
    Known(Option<TimedOffset>),
    /// With the end of what the client may read, and whether it is known to be no lower than an earlier leader's.
    Search(TimeLookup, Offset, bool),
}

async fn look_up(
    shard: Rc<Shard>,
    id: PartitionId,
    (question, epoch, read_committed): (Question, Option<LeaderEpoch>, bool),
) -> Result<Option<TimedOffset>, ErrorCode> {
    loop {
        let plan = shard.with_replica(id, |replica| {
            replica.role.leader_in(epoch).and_then(|_| plan(replica, question, read_committed))
        });
        let (lookup, end, is_established) = match plan?? {
            Plan::Known(answer) => return Ok(answer),
            Plan::Search(lookup, end, is_established) => (lookup, end, is_established),
        };
        match shard.resources.read_pool.run(move || lookup.run()).await {
            Ok(Some(found)) if found.offset < end => return Ok(Some(found)),
            Ok(Some(_)) if !is_established => return Err(ErrorCode::OffsetNotAvailable),
            Ok(_) => return Ok(None),
            Err(Error::Retired) => Shard::let_swap_finish().await,
            Err(error) => return Err(shard.storage_error(&error)),
        }
    }
}

fn plan(replica: &Replica, question: Question, read_committed: bool) -> Result<Plan, ErrorCode> {
    let (log, is_established) = (&replica.log, replica.is_established());
    let end = if read_committed { log.stable().offset } else { replica.high_watermark() };
    let at = |offset, leader_epoch| Plan::Known(Some(TimedOffset { offset, timestamp: -1, leader_epoch }));
    let search = |lookup: Option<TimeLookup>| {
        lookup.map_or(Plan::Known(None), |lookup| Plan::Search(lookup, end, is_established))
    };
    Ok(match question {
        // The end must never seem to go back (KIP-207).
        Question::Latest if !is_established => return Err(ErrorCode::OffsetNotAvailable),
        Question::Earliest => at(log.start(), log.epoch_at(log.start())),
        Question::Latest => at(end, Some(replica.role.epoch())),
        Question::LargestTimestamp => search(log.find_newest()),
        Question::LatestTiered => Plan::Known(None),
        Question::Time(timestamp) => search(log.find_time(timestamp)),
    })
}
