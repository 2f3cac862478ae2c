//! AlterPartitionReassignments: starts moves or, with null replicas, cancels them. From v1 a client may forbid
//! a change of the replication factor. The reply comes once the moves have begun.

use shardlog_cluster::Move;
use shardlog_cluster::access::Operation;
use shardlog_wire::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use shardlog_wire::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::Context;
use super::partition_changes::{ask_in_turns, find};
use super::reply::{from_wire_ids, status};
use crate::security::On;

pub async fn handle(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let allowed = cx.rights.require(Operation::Alter, On::Cluster);
    if request.topics.is_empty() && allowed.is_ok() {
        return AlterPartitionReassignmentsResponse::default();
    }
    let (image, may_change_factor) = (cx.image(), request.allow_replication_factor_change);
    let asked = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let checked = asked.map(|(topic, it)| {
        allowed.clone()?;
        let partition = find(&image, &topic.name, it.partition_index)?;
        Ok(Move { partition, to: it.replicas.as_deref().map(from_wire_ids) })
    });
    let ask = async |moves| cx.controller.reassign(moves, may_change_factor).await;
    let (outcomes, whole) = ask_in_turns(checked.collect(), ask).await;

    let mut statuses = outcomes.iter().map(status);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut statuses).map(|(partition, (code, message))| {
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let (code, message) = status(&allowed.and(whole));
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}
