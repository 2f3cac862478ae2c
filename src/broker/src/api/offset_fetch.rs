//! OffsetFetch. v2 adds the group's own error and a null list for "all topics", v5 leader epochs, and v8 several
//! groups at once. With no transactions, every offset is stable.

use foldhash::HashSet;
use shardlog_coordinator::{CommittedOffset, Coordinator, Name};
use shardlog_wire::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use shardlog_wire::messages::{OffsetFetchRequest, OffsetFetchResponse};
use shardlog_wire::{LeaderEpoch, Offset, StrBytes, code_of};

use super::Context;
use super::group_fields::name;
use super::reply::{text, topic_name};
use crate::groups;
use crate::plane::View;

/// Partitions by topic. `None` asks for all that have an offset.
type Wanted = Option<Vec<(Name, Vec<i32>)>>;
type Found = Vec<(Name, Vec<(i32, Option<CommittedOffset>)>)>;

/// The topics of a response, whose types differ from v8 on in name alone.
macro_rules! topics {
    ($found:expr, $error_code:expr, $topic:ty, $partition:ty) => {{
        let partition = |(index, committed): (i32, Option<CommittedOffset>)| {
            <$partition>::default()
                .with_partition_index(index)
                .with_error_code($error_code)
                .with_committed_offset(Offset::to_wire(committed.as_ref().map(|it| it.offset)))
                .with_committed_leader_epoch(LeaderEpoch::to_wire(
                    committed.as_ref().and_then(|it| it.leader_epoch),
                ))
                .with_metadata(Some(committed.map(|it| text(it.metadata)).unwrap_or_default()))
        };
        let found: Found = $found;
        let topics = found.into_iter().map(|(topic, partitions)| {
            <$topic>::default()
                .with_name(topic_name(&topic))
                .with_partitions(partitions.into_iter().map(partition).collect())
        });
        topics.collect()
    }};
}

pub async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version < 8 { one_group(cx, request).await } else { several_groups(cx, request).await }
}

async fn one_group(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let topics = request.topics.as_ref();
    let wanted =
        || topics.map(|topics| distinct(topics.iter().map(|it| (&it.name.0, &it.partition_indexes))));
    let found = groups::read(&cx.shard, [(name(&request.group_id), wanted())], look_up).await.remove(0);
    let error_code = code_of(&found);
    let found = match found {
        Ok(found) => found,
        // With nowhere else to put the error, every partition carries it.
        Err(_) if cx.version < 2 => fill(wanted().unwrap_or_default(), |_, _| None),
        Err(_) => Found::new(),
    };
    OffsetFetchResponse::default()
        .with_error_code(if cx.version < 2 { 0 } else { error_code })
        .with_topics(topics!(found, error_code, OffsetFetchResponseTopic, OffsetFetchResponsePartition))
}

async fn several_groups(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let mut seen = HashSet::default();
    let asked: Vec<_> = request.groups.iter().filter(|group| seen.insert(group.group_id.as_str())).collect();
    let questions = asked.iter().map(|group| {
        let topics = group.topics.as_ref();
        (
            name(&group.group_id),
            topics.map(|topics| distinct(topics.iter().map(|it| (&it.name.0, &it.partition_indexes)))),
        )
    });
    let found = groups::read(&cx.shard, questions, look_up).await;
    let groups = asked.iter().zip(found).map(|(group, found)| {
        OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id.clone())
            .with_error_code(code_of(&found))
            .with_topics(topics!(
                found.unwrap_or_default(),
                0,
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions
            ))
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// Leaves out repeats, each of which could bring kilobytes of metadata for four bytes of request.
fn distinct<'a>(topics: impl Iterator<Item = (&'a StrBytes, &'a Vec<i32>)>) -> Vec<(Name, Vec<i32>)> {
    let mut seen = foldhash::HashMap::<&str, HashSet<i32>>::default();
    let topics = topics.map(|(topic, partitions)| {
        let seen = seen.entry(topic).or_default();
        (name(topic), partitions.iter().copied().filter(|&index| seen.insert(index)).collect())
    });
    topics.collect()
}

fn look_up(coordinator: &Coordinator, view: &View, group: &str, wanted: Wanted) -> Found {
    if let Some(wanted) = wanted {
        let find = coordinator.offset_finder(group, view);
        return fill(wanted, |topic, index| find(topic, index).cloned());
    }
    let mut found = Found::new();
    for (topic, index, committed) in coordinator.offsets(group, view) {
        let entry = (index, Some(committed.clone()));
        match found.last_mut() {
            Some((last, partitions)) if last == topic => partitions.push(entry),
            _ => found.push((topic.clone(), vec![entry])),
        }
    }
    found
}

fn fill(wanted: Vec<(Name, Vec<i32>)>, offset_of: impl Fn(&str, i32) -> Option<CommittedOffset>) -> Found {
    let topics = wanted.into_iter().map(|(topic, partitions)| {
        let offsets = partitions.into_iter().map(|index| (index, offset_of(&topic, index))).collect();
        (topic, offsets)
    });
    topics.collect()
}
