//! `/api/topics/{topic}/records`: a few of one partition's records, fetched from its leader.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use shardlog_cluster::{Image, PartitionId};
use shardlog_wire::BrokerId;
use shardlog_wire::messages::FetchRequest;
use shardlog_wire::messages::fetch_request::{FetchPartition, FetchTopic};

use super::batches::Excerpt;
use super::brokers::{EARLIEST, LATEST, Problems, check};
use super::paging::at_most;
use super::{Answer, Console, Params, Refusal, TopicName, bad_request, find_topic, not_found, unavailable};
use crate::api::topic_name;

/// A broker sends the first batch whole, however large it is.
const FETCH_BYTES: i32 = 256 << 10;
const MAX_FETCHES: usize = 32;
/// Reading this much takes microseconds, so a millisecond's rest for each makes tailing cheap.
const BYTES_PER_REFRESH_MS: usize = 2 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    partition: i32,
    offset: Option<i64>,
    timestamp: Option<i64>,
    limit: Option<usize>,
    max_bytes: Option<usize>,
}

pub(super) async fn read(
    State(console): State<Arc<Console>>,
    name: TopicName,
    wanted: Params<Wanted>,
) -> Answer {
    let (image, wanted) = (console.image()?, wanted?.0);
    let limit = at_most("limit", wanted.limit, 50, 500)?;
    let max_bytes = at_most("max_bytes", wanted.max_bytes, 4 << 10, 1 << 20)?;
    let topic = find_topic(&image, name)?;
    let (name, id) = (&topic.name, PartitionId { topic: topic.id, index: wanted.partition });
    let Some(partition) = topic.partition(id.index) else {
        let why = format!(
            "{name} has no partition {}; its partitions are 0 to {}",
            id.index,
            topic.partitions.len() - 1
        );
        return Err(not_found(why));
    };
    let offline = || unavailable(format!("{name}-{} is offline: it has no leader", id.index));
    let leader = partition.leader.ok_or_else(offline)?;

    let start = offset_at(&console, &image, id, EARLIEST).await?.ok_or_else(offline)?;
    let end = offset_at(&console, &image, id, LATEST).await?.ok_or_else(offline)?;
    let from = match (wanted.offset, wanted.timestamp) {
        (None, None) => end - limit as i64,
        (Some(offset @ 0..), None) => offset,
        (None, Some(time @ 0..)) => offset_at(&console, &image, id, time).await?.unwrap_or(end),
        _ => return Err(bad_request("give an offset or a timestamp of 0 or more, and not both")),
    };
    let from = from.max(start).min(end);

    let _only_reader = console.reading.lock().await;
    let mut excerpt = Excerpt::new(from, limit, max_bytes);
    for _ in 0..MAX_FETCHES {
        if excerpt.is_full() || excerpt.next_offset >= end {
            break;
        }
        let before = excerpt.next_offset;
        let fetched = fetch(&console, &image, leader, name, id.index, before).await.map_err(unavailable)?;
        excerpt.take(&fetched).await.map_err(|why| unavailable(format!("{name}-{}: {why}", id.index)))?;
        if excerpt.next_offset == before {
            break;
        }
    }
    Ok(Json(json!({
        "start_offset": start,
        "end_offset": end.max(excerpt.next_offset),
        "from_offset": from,
        "next_offset": excerpt.next_offset,
        "records": excerpt.records,
        "refresh_ms": excerpt.read_bytes / BYTES_PER_REFRESH_MS,
    })))
}

async fn offset_at(
    console: &Console,
    image: &Image,
    id: PartitionId,
    time: i64,
) -> Result<Option<i64>, Refusal> {
    let mut problems = Problems::default();
    let found = console.offsets(image, [id], time, &mut problems).await.remove(&id);
    problems.first().map_or(Ok(found), |why| Err(unavailable(why)))
}

async fn fetch(
    console: &Console,
    image: &Image,
    leader: BrokerId,
    topic: &str,
    index: i32,
    offset: i64,
) -> Result<Bytes, String> {
    let partition = FetchPartition::default()
        .with_partition(index)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(FETCH_BYTES);
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_max_bytes(FETCH_BYTES).with_topics(vec![topic]);
    let response = console.ask(image, leader, &request, 12).await?;
    check(leader, response.error_code)?;
    let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next().unwrap_or_default();
    check(leader, data.error_code).map(|()| data.records.unwrap_or_default())
}
