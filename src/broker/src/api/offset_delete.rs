//! OffsetDelete: removes a group's offsets in topics that none of its members subscribes to (KIP-496).

use shardlog_coordinator::Request;
use shardlog_wire::code_of;
use shardlog_wire::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use shardlog_wire::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Context;
use super::group_fields::{each, name};
use crate::groups;

pub async fn handle(cx: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let view = cx.shard.view();
    let known = request.topics.iter().flat_map(|topic| {
        let (topic_name, indexes) =
            (name(&topic.name), topic.partitions.iter().map(|each| each.partition_index));
        indexes
            .filter(|&index| view.locate(&topic.name, index).is_ok())
            .map(move |index| (topic_name.clone(), index))
    });
    let reply =
        groups::submit(&cx.shard, name(&request.group_id), Request::DeleteOffsets(known.collect())).await;
    let mut outcomes = match each(reply) {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|each| {
            let known = view.locate(&topic.name, each.partition_index);
            let outcome = known.and_then(|_| outcomes.next().expect("each known partition has an outcome"));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(each.partition_index)
                .with_error_code(code_of(&outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
