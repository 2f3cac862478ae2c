//! DeleteRecords: raises a partition's start. The reply waits until that is durable.

use std::rc::Rc;

use shardlog_cluster::PartitionId;
use shardlog_wire::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use shardlog_wire::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use shardlog_wire::{ErrorCode, Offset, code_of};

use super::Context;
use crate::shard::Shard;

const TO_HIGH_WATERMARK: Offset = Offset(-1);

pub async fn handle(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = cx.shard.view();
    let all =
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|wanted| (&topic.name, wanted)));
    let questions = all.map(|(name, wanted)| {
        let (id, owner) = view.locate(name, wanted.partition_index)?;
        Ok((id, owner, Offset(wanted.offset)))
    });
    let mut answers = cx.shard.ask_owners(questions.collect(), delete_below).await.into_iter();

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
    let start = |replica: &crate::shard::Replica| {
        let (route, high_watermark) = (&replica.route, replica.committed.offset);
        match offset {
            _ if route.topic.is_internal() => Err(ErrorCode::InvalidTopicException),
            _ if route.config.compact && !route.config.delete => Err(ErrorCode::PolicyViolation),
            TO_HIGH_WATERMARK => Ok(high_watermark),
            _ if (Offset(0)..=high_watermark).contains(&offset) => Ok(offset),
            _ => Err(ErrorCode::OffsetOutOfRange),
        }
    };
    shard.trim(id, start).await
}
