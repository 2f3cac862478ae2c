//! DeleteRecords: raises a partition's start. The reply waits until that is durable, on the whole ISR.

use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_cluster::access::Operation;
use shardlog_shards::task;
use shardlog_wire::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use shardlog_wire::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use shardlog_wire::{ErrorCode, Offset, code_of};

use super::Context;
use crate::shard::{Replica, Shard};

const TO_HIGH_WATERMARK: Offset = Offset(-1);

pub async fn handle(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = cx.shard.view();
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let places = request.topics.iter().flat_map(|topic| {
        let route = cx.route_for(&view, Operation::Delete, &topic.name);
        topic
            .partitions
            .iter()
            .map(move |it| (route.and_then(|route| route.locate(it.partition_index)), Offset(it.offset)))
    });
    let places = Vec::from_iter(places);
    let questions = places.iter().map(|&(place, offset)| place.map(|(id, owner)| (id, owner, offset)));
    let starts = cx.shard.ask_owners(questions.collect(), delete_below).await;
    let questions = places.iter().zip(starts).map(|(&(place, _), start)| {
        let (id, owner) = place?;
        Ok((id, owner, (start?, deadline)))
    });
    let mut answers = cx.shard.ask_owners(questions.collect(), await_followers).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(answers.by_ref()).map(|(wanted, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code_of(&answer))
                .with_low_watermark(Offset::to_wire(answer.ok()))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn delete_below(shard: Rc<Shard>, id: PartitionId, offset: Offset) -> Result<Offset, ErrorCode> {
    let start = |replica: &Replica| {
        let (route, high_watermark) = (&replica.route, replica.high_watermark());
        replica.role.leader()?;
        match offset {
            _ if route.topic.is_internal() => Err(ErrorCode::InvalidTopicException),
            _ if route.config.compact && !route.config.delete => Err(ErrorCode::PolicyViolation),
            TO_HIGH_WATERMARK if !replica.is_established() => Err(ErrorCode::LeaderNotAvailable),
            TO_HIGH_WATERMARK => Ok(high_watermark),
            _ if (Offset(0)..=high_watermark).contains(&offset) => Ok(offset),
            _ if !replica.is_established() => Err(ErrorCode::LeaderNotAvailable),
            _ => Err(ErrorCode::OffsetOutOfRange),
        }
    };
    shard.trim(id, start).await
}

/// Or the records would be back if one of them were elected.
async fn await_followers(
    shard: Rc<Shard>,
    id: PartitionId,
    (start, deadline): (Offset, Instant),
) -> Result<Offset, ErrorCode> {
    let have_followed = |replica: &mut Replica| {
        let mut fetches = replica.role.leader()?.isr_fetches();
        Ok(fetches.all(|fetch| fetch.is_some_and(|fetch| fetch.log_start >= start)))
    };
    while !shard.with_replica(id, have_followed)?? {
        if Instant::now() >= deadline {
            return Err(ErrorCode::RequestTimedOut);
        }
        task::sleep(Duration::from_millis(5)).await;
    }
    Ok(start)
}
