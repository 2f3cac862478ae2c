//! Places in a log, and how they become offsets.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use shardlog_wire::messages::ListOffsetsRequest;
use shardlog_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use crate::cluster::{Cluster, Lane};
use crate::config::wire_millis;
use crate::error::{check, omitted};
use crate::metadata::by_topic;
use crate::{BrokerId, Error, ErrorCode, IsolationLevel, LeaderEpoch, Offset, Result, TopicPartition};

/// An offset for each of some partitions.
pub type Offsets = BTreeMap<TopicPartition, Offset>;

/// A place in a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The first record that is still kept.
    Earliest,
    /// The end: only what comes later is read. Under read_committed, the last stable offset.
    Latest,
    Offset(Offset),
    /// The first record stamped at or after these milliseconds since 1970; the end if there is none.
    Time(i64),
}

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

type Query<'a> = (&'a TopicPartition, Option<LeaderEpoch>, Place);

/// One attempt at each partition, so that one without a leader does not hold up the others.
pub(crate) async fn look_up(
    cluster: &Cluster,
    places: &BTreeMap<TopicPartition, Place>,
    isolation: IsolationLevel,
) -> Result<BTreeMap<TopicPartition, Result<Offset>>> {
    let topics: Vec<&str> = places.keys().map(|partition| &*partition.topic).collect();
    let metadata = cluster.metadata(&topics).await?;
    let mut found = BTreeMap::new();
    let mut by_leader: BTreeMap<BrokerId, Vec<Query>> = BTreeMap::new();
    for (partition, &place) in places {
        let outcome = match (place, metadata.route(partition).map(|route| (route.leader, route.epoch))) {
            (Place::Offset(offset), _) => Ok(offset),
            (_, Err(error)) => Err(error),
            (_, Ok((None, _))) => Err(Error::refused(ErrorCode::LeaderNotAvailable, partition)),
            (_, Ok((Some(leader), epoch))) => {
                by_leader.entry(leader).or_default().push((partition, epoch, place));
                continue;
            }
        };
        found.insert(partition.clone(), outcome);
    }
    let answers =
        join_all(by_leader.iter().map(|(&leader, queries)| ask_leader(cluster, leader, queries, isolation)))
            .await;
    for (queries, answer) in by_leader.values().zip(answers) {
        for &(partition, ..) in queries {
            let outcome = answer
                .as_ref()
                .map_err(Error::clone)
                .and_then(|answer| answer.get(partition).cloned().unwrap_or_else(|| Err(omitted(partition))));
            found.insert(partition.clone(), outcome);
        }
    }
    Ok(found)
}

async fn ask_leader(
    cluster: &Cluster,
    leader: BrokerId,
    queries: &[Query<'_>],
    isolation: IsolationLevel,
) -> Result<BTreeMap<TopicPartition, Result<Offset>>> {
    // A time first asks for the end, its fallback. Asking afterwards would skip what came in between.
    let bounds: fn(Place) -> Option<i64> =
        |place| Some(if place == Place::Earliest { EARLIEST } else { LATEST });
    let times: fn(Place) -> Option<i64> =
        |place| if let Place::Time(millis) = place { Some(millis.max(0)) } else { None };
    let mut found = BTreeMap::new();
    for timestamp_of in [bounds, times] {
        let request = request(queries, timestamp_of)
            .with_isolation_level(isolation as i8)
            .with_timeout_ms(wire_millis(cluster.config.request_timeout));
        if request.topics.is_empty() {
            continue;
        }
        for topic in cluster.broker(leader, Lane::Prompt).await?.call(&request, 10).await?.topics {
            for answer in topic.partitions {
                let partition = TopicPartition::new(topic.name.as_str(), answer.partition_index);
                let outcome =
                    check(answer.error_code, None, &partition).map(|()| Offset::from_wire(answer.offset));
                found.extend(outcome.transpose().map(|outcome| (partition, outcome)));
            }
        }
    }
    Ok(found)
}

fn request(queries: &[Query], timestamp_of: fn(Place) -> Option<i64>) -> ListOffsetsRequest {
    let entries = queries.iter().filter_map(|&(partition, epoch, place)| {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(epoch));
        Some((partition, entry.with_timestamp(timestamp_of(place)?)))
    });
    let topic = |(name, entries)| ListOffsetsTopic::default().with_name(name).with_partitions(entries);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(by_topic(entries).map(topic).collect())
}
