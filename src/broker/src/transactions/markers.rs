//! A coordinator's markers, on their way to the partitions of a transaction.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shardlog_cluster::{Backoff, OFFSETS_TOPIC, PartitionId};
use shardlog_coordinator::transactions::Ending;
use shardlog_coordinator::{Name, Request};
use shardlog_shards::task;
use shardlog_wire::batch::Marker;
use shardlog_wire::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use shardlog_wire::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch};

use super::courier::{self, Couriers, Errand, Lanes};
use crate::api::topic_name;
use crate::coordinators;
use crate::groups::Groups;
use crate::shard::Shard;

/// shardlog's own tagged field of a marker in WriteTxnMarkers v1. It is there if the marker has a new epoch.
pub(crate) const NEW_EPOCH_TAG: i32 = 10_000;
const MARKERS_AT_ONCE: usize = 512;
const PAUSES: Backoff = Backoff::from_millis(2, 200);
/// A failover is over well within this, and is not worth a warning.
const QUIET_FAILURE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Marking {
    marker: Marker,
    has_new_epoch: bool,
    topic: Name,
    index: i32,
}

/// Returns true once all are committed, or false once this broker's `term` as the coordinator is over.
pub(crate) async fn write_markers(
    shard: &Rc<Shard>,
    term: (PartitionId, LeaderEpoch),
    ending: Ending,
) -> bool {
    let Ending { producer, commits, has_new_epoch, partitions } = ending;
    let marker = Marker { producer: producer.id, epoch: producer.epoch, commits, coordinator_epoch: term.1 };
    let each = partitions.by_topic().iter().flat_map(|(topic, indexes)| {
        indexes.iter().map(move |&index| Marking { marker, has_new_epoch, topic: topic.clone(), index })
    });
    stream::iter(each)
        .map(|it| insist(shard, term, it))
        .buffer_unordered(MARKERS_AT_ONCE)
        .all(std::future::ready)
        .await
}

async fn insist(shard: &Rc<Shard>, (own, epoch): (PartitionId, LeaderEpoch), marking: Marking) -> bool {
    let (mut pause, mut since) = (None, Instant::now());
    let me = Some(shard.resources.config.node_id);
    while shard.view().image.partition(own).is_some_and(|it| (it.leader, it.leader_epoch) == (me, epoch)) {
        let (topic, index) = (&marking.topic, marking.index);
        // The coordinator knew the partition, so it has been deleted.
        let Ok((id, _)) = shard.view().locate(topic, index) else { return true };
        let leader = shard.view().leader_of(id);
        let outcome = match leader {
            None => Err(ErrorCode::LeaderNotAvailable),
            Some(_) if leader == me => {
                write_here(shard, (topic, index), marking.marker, marking.has_new_epoch).await
            }
            Some(leader) => courier::send(shard, leader, id, marking.clone()).await,
        };
        match outcome {
            // A later epoch is there, so this transaction is not open.
            Ok(()) | Err(ErrorCode::InvalidProducerEpoch) => return true,
            Err(code) if since.elapsed() > QUIET_FAILURE => {
                since = Instant::now();
                tracing::warn!("a transaction cannot end, as {topic}-{index} answers {code:?}");
            }
            Err(_) => {}
        }
        task::sleep(PAUSES.advance(&mut pause)).await;
    }
    false
}

/// Has a partition that this broker leads commit a marker.
pub(crate) async fn write_here(
    shard: &Rc<Shard>,
    (topic, index): (&str, i32),
    marker: Marker,
    has_new_epoch: bool,
) -> Result<(), ErrorCode> {
    let (place, is_internal) =
        (shard.view().locate(topic, index)?, shardlog_cluster::is_internal_topic(topic));
    if !is_internal {
        return shard.append_marker(place, marker, has_new_epoch).await;
    }
    // No transaction writes to the other internal topics.
    if topic != OFFSETS_TOPIC {
        return Ok(());
    }
    match coordinators::submit_to::<Groups>(shard, place, "".into(), Request::Mark { marker, has_new_epoch })
        .await
    {
        Err(ErrorCode::NotCoordinator | ErrorCode::CoordinatorLoadInProgress) => {
            Err(ErrorCode::NotLeaderOrFollower)
        }
        // The group coordinator does not say why a write failed. If the log refuses this one, repeats are in vain.
        Err(ErrorCode::CoordinatorNotAvailable) => {
            let check = |shard: Rc<Shard>, id, marker| async move {
                shard.with_replica(id, |replica| replica.log.check_marker(marker))?
            };
            shard.ask_owners(vec![Ok((place.0, place.1, marker))], check).await.remove(0)?;
            Err(ErrorCode::NotLeaderOrFollower)
        }
        outcome => outcome.map(drop),
    }
}

impl Errand for Marking {
    type Request = WriteTxnMarkersRequest;
    const VERSION: i16 = 1;

    fn lanes(couriers: &Couriers) -> &Lanes<Self> {
        &couriers.markings
    }

    fn request(errands: &[Self]) -> Self::Request {
        let markers = errands.iter().map(|Self { marker, has_new_epoch, topic, index }| {
            let topic = WritableTxnMarkerTopic::default().with_name(topic_name(topic));
            WritableTxnMarker::default()
                .with_producer_id(marker.producer.0.into())
                .with_producer_epoch(marker.epoch)
                .with_transaction_result(marker.commits)
                .with_coordinator_epoch(marker.coordinator_epoch.0)
                .with_topics(vec![topic.with_partition_indexes(vec![*index])])
                .with_unknown_tagged_fields(
                    has_new_epoch.then(|| (NEW_EPOCH_TAG, Bytes::new())).into_iter().collect(),
                )
        });
        WriteTxnMarkersRequest::default().with_markers(markers.collect())
    }

    fn codes(response: WriteTxnMarkersResponse) -> Vec<i16> {
        let topics = response.markers.into_iter().flat_map(|it| it.topics);
        topics.flat_map(|it| it.partitions).map(|it| it.error_code).collect()
    }
}
