//! OffsetDelete: removes a group's offsets in topics that none of its members subscribes to (KIP-496).

use shardlog_cluster::access::Operation;
use shardlog_coordinator::Request;
use shardlog_wire::messages::offset_delete_request::OffsetDeleteRequestPartition;
use shardlog_wire::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use shardlog_wire::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Context;
use super::group_fields::{each, name};
use super::offset_fields::{ask_about_partitions, topic_outcomes};
use crate::groups;
use crate::security::On;

pub async fn handle(cx: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let mut whole = cx.rights.demand(Operation::Delete, On::Group(&request.group_id));
    let (allowed, topics) =
        (whole, request.topics.iter().map(|topic| (topic.name.as_str(), &topic.partitions)));
    let item = |topic, it: &OffsetDeleteRequestPartition| (it.partition_index, (topic, it.partition_index));
    let ask = async |partitions| {
        allowed?;
        let reply =
            groups::submit(&cx.shard, name(&request.group_id), Request::DeleteOffsets(partitions)).await;
        each(reply).inspect_err(|&code| whole = Err(code))
    };
    let mut outcomes = ask_about_partitions(cx, allowed, topics, item, ask).await;
    if let Err(code) = whole {
        return OffsetDeleteResponse::default().with_error_code(code.code());
    }

    let topics = topic_outcomes!(request, outcomes, OffsetDeleteResponseTopic, OffsetDeleteResponsePartition);
    OffsetDeleteResponse::default().with_topics(topics)
}
