//! OffsetFetch. v2 adds the group's own error and a null list for "all topics", v5 leader epochs, v7 a refusal
//! while a transaction has an offset pending, v8 several groups at once, and v9 a KIP-848 member's id and epoch.

use foldhash::HashSet;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::{Caller, CommittedOffset, Coordinator, Name};
use shardlog_wire::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use shardlog_wire::messages::{OffsetFetchRequest, OffsetFetchResponse};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, StrBytes, code_of};

use super::Context;
use super::group_fields::{caller, describe, name};
use super::reply::{text, topic_name};
use crate::plane::View;
use crate::security::On;

/// Partitions by topic. `None` asks for all that have an offset.
type Wanted = Option<Vec<(Name, Vec<i32>)>>;
type Finding = Result<Option<CommittedOffset>, ErrorCode>;
type Found = Vec<(Name, Vec<(i32, Finding)>)>;

struct Question {
    wanted: Wanted,
    require_stable: bool,
    caller: Caller,
}

/// The topics of a response, whose types differ from v8 on in name alone.
macro_rules! topics {
    ($found:expr, $topic:ty, $partition:ty) => {{
        let partition = |(index, finding): (i32, Finding)| {
            let (error_code, committed) = (code_of(&finding), finding.ok().flatten());
            <$partition>::default()
                .with_partition_index(index)
                .with_error_code(error_code)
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
    let question =
        Question { wanted: wanted(), require_stable: request.require_stable, caller: Caller::default() };
    let found = describe(cx, [(name(&request.group_id), question)], look_up).await.remove(0).flatten();
    let error_code = code_of(&found);
    let found = match found {
        Ok(found) => censor(cx, found, topics.is_some()),
        // With nowhere else to put the error, every partition carries it.
        Err(code) if cx.version < 2 => fill(wanted().unwrap_or_default(), |_, _| Err(code)),
        Err(_) => Found::new(),
    };
    OffsetFetchResponse::default()
        .with_error_code(if cx.version < 2 { 0 } else { error_code })
        .with_topics(topics!(found, OffsetFetchResponseTopic, OffsetFetchResponsePartition))
}

async fn several_groups(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let mut seen = HashSet::default();
    let asked: Vec<_> = request.groups.iter().filter(|group| seen.insert(group.group_id.as_str())).collect();
    let questions = asked.iter().map(|group| {
        let topics = group.topics.as_ref();
        let question = Question {
            wanted: topics
                .map(|topics| distinct(topics.iter().map(|it| (&it.name.0, &it.partition_indexes)))),
            require_stable: request.require_stable,
            caller: caller(&group.member_id.clone().unwrap_or_default(), &None, group.member_epoch),
        };
        (name(&group.group_id), question)
    });
    let found = describe(cx, questions, look_up).await;
    let groups = asked.iter().zip(found.into_iter().map(Result::flatten)).map(|(group, found)| {
        OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id.clone())
            .with_error_code(code_of(&found))
            .with_topics(topics!(
                censor(cx, found.unwrap_or_default(), group.topics.is_some()),
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions
            ))
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// A topic that the client may not describe is refused if it was named, and otherwise left out.
fn censor(cx: &Context, mut found: Found, were_named: bool) -> Found {
    found.retain_mut(|(topic, partitions)| {
        if were_named && let Err(code) = cx.rights.demand(Operation::Describe, On::Topic(topic)) {
            partitions.iter_mut().for_each(|(_, finding)| *finding = Err(code));
        }
        were_named || cx.rights.may(Operation::Describe, On::Topic(topic))
    });
    found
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

fn look_up(
    coordinator: &Coordinator,
    view: &View,
    group: &str,
    question: Question,
) -> Result<Found, ErrorCode> {
    coordinator.admit_fetch(group, &question.caller)?;
    let is_pending = coordinator.pending_finder(group);
    let finding = |topic: &str, index, committed: Option<&CommittedOffset>| match question.require_stable
        && is_pending(topic, index)
    {
        true => Err(ErrorCode::UnstableOffsetCommit),
        false => Ok(committed.cloned()),
    };
    if let Some(wanted) = question.wanted {
        let find = coordinator.offset_finder(group, view);
        return Ok(fill(wanted, |topic, index| finding(topic, index, find(topic, index))));
    }
    let mut found = Found::new();
    for (topic, index, committed) in coordinator.offsets(group, view) {
        let entry = (index, finding(topic, index, Some(committed)));
        match found.last_mut() {
            Some((last, partitions)) if last == topic => partitions.push(entry),
            _ => found.push((topic.clone(), vec![entry])),
        }
    }
    Ok(found)
}

fn fill(wanted: Vec<(Name, Vec<i32>)>, offset_of: impl Fn(&str, i32) -> Finding) -> Found {
    let topics = wanted.into_iter().map(|(topic, partitions)| {
        let offsets = partitions.into_iter().map(|index| (index, offset_of(&topic, index))).collect();
        (topic, offsets)
    });
    topics.collect()
}
