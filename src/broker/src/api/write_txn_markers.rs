//! WriteTxnMarkers, from a coordinator, or from an administrator who aborts a transaction that hangs.

use futures_util::{StreamExt, stream};
use shardlog_cluster::access::Operation;
use shardlog_wire::batch::Marker;
use shardlog_wire::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use shardlog_wire::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, ProducerId, code_of};

use super::Context;
use crate::security::On;
use crate::transactions::{NEW_EPOCH_TAG, write_here};

const MARKERS_AT_ONCE: usize = 512;

pub async fn handle(cx: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let allowed = match cx.rights.may(Operation::Alter, On::Cluster) {
        true => Ok(()),
        false => cx.rights.demand(Operation::ClusterAction, On::Cluster),
    };
    let each = request.markers.iter().flat_map(|it| {
        it.topics
            .iter()
            .flat_map(move |topic| topic.partition_indexes.iter().map(move |&index| (it, topic, index)))
    });
    let written = stream::iter(each).map(async |(it, topic, index)| {
        allowed?;
        let marker = Marker {
            producer: ProducerId::from_wire(it.producer_id.0).ok_or(ErrorCode::InvalidRequest)?,
            epoch: Some(it.producer_epoch)
                .filter(|&epoch| epoch >= 0)
                .ok_or(ErrorCode::InvalidProducerEpoch)?,
            commits: it.transaction_result,
            coordinator_epoch: LeaderEpoch(it.coordinator_epoch),
        };
        write_here(
            &cx.shard,
            (&topic.name, index),
            marker,
            it.unknown_tagged_fields.contains_key(&NEW_EPOCH_TAG),
        )
        .await
    });
    let mut outcomes = written.buffered(MARKERS_AT_ONCE).collect::<Vec<_>>().await.into_iter();

    let results = request.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions =
                topic.partition_indexes.iter().zip(outcomes.by_ref()).map(|(&index, outcome)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code_of(&outcome))
                });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(results.collect())
}
