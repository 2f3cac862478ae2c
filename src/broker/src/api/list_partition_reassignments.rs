//! ListPartitionReassignments: the moves under way, of all partitions if the list is null. It is answered from
//! this broker's image, and so also while there is no controller.

use std::collections::HashSet;

use shardlog_cluster::Topic;
use shardlog_cluster::access::Operation;
use shardlog_wire::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use shardlog_wire::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Context;
use super::reply::{broker_ids, text, topic_name};
use crate::security::On;

pub async fn handle(
    cx: &Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(refusal) = cx.rights.require(Operation::Describe, On::Cluster) {
        let response = ListPartitionReassignmentsResponse::default().with_error_code(refusal.code.code());
        return response.with_error_message(Some(text(refusal)));
    }
    let image = cx.image();
    let topics = match request.topics {
        None => image.topics().filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32)).collect(),
        Some(asked) => {
            // A partition asked for twice is listed once, so that the reply is bounded by the image.
            let mut seen = HashSet::new();
            let listed = asked.into_iter().filter_map(|asked| {
                let topic = image.topic(&asked.name)?;
                ongoing(
                    topic,
                    asked.partition_indexes.into_iter().filter(|&index| seen.insert((topic.id, index))),
                )
            });
            listed.collect()
        }
    };
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

fn ongoing(topic: &Topic, indexes: impl Iterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let partitions = indexes.filter_map(|index| {
        let partition = topic.partition(index).filter(|partition| partition.reassignment.is_some())?;
        Some(
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(broker_ids(&*partition.replicas))
                .with_adding_replicas(broker_ids(partition.adding()))
                .with_removing_replicas(broker_ids(partition.removing())),
        )
    });
    let partitions: Vec<_> = partitions.collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default().with_name(topic_name(&topic.name)).with_partitions(partitions)
    })
}
