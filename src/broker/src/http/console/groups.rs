//! `/api/groups` and `/api/group`: consumer groups, their members and their lag.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardlog_client::admin::{GroupInfo, MemberInfo};
use shardlog_client::{Offsets, TopicPartition};
use shardlog_cluster::{Image, OFFSETS_TOPIC, PartitionId};
use shardlog_coordinator::partition_for;
use shardlog_wire::messages::ListGroupsRequest;
use shardlog_wire::{BrokerId, ErrorCode};

use super::brokers::{LATEST, Problems, check, refresh_interval};
use super::paging::{Paging, matcher};
use super::{Answer, Console, Params, Refusal, not_found, unavailable};

const GROUPS_AT_ONCE: usize = 8;
/// Once a page's groups have so many commits and members between them, the rest are only named.
const MAX_ITEMS: usize = 100_000;
/// Describing a group costs about as much as looking at this many partitions.
const GROUP_COST: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    search: String,
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    id: String,
    #[serde(default)]
    skip_members: usize,
    #[serde(default)]
    sort: Order,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Partition,
    Lag,
}

#[derive(Serialize)]
struct Position<'a> {
    topic: &'a str,
    partition: i32,
    committed: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member_id: Option<&'a str>,
    client_id: Option<&'a str>,
}

type Ends = foldhash::HashMap<PartitionId, i64>;

struct Group {
    info: GroupInfo,
    commits: Offsets,
}

impl Group {
    /// Those that it has committed to or been assigned, with their readers.
    fn partitions(&self) -> BTreeMap<&TopicPartition, Option<&MemberInfo>> {
        let assigned =
            self.info.members.iter().flat_map(|it| it.assignment.iter().map(move |p| (p, Some(it))));
        self.commits.keys().map(|partition| (partition, None)).chain(assigned).collect()
    }

    fn ids(&self, image: &Image) -> Vec<PartitionId> {
        self.partitions().into_keys().filter_map(|partition| id_of(image, partition)).collect()
    }

    fn positions(&self, image: &Image, ends: &Ends) -> Vec<Position<'_>> {
        let positions = self.partitions().into_iter().map(|(partition, member)| {
            let committed = self.commits.get(partition).map(|offset| offset.0);
            let end_offset = id_of(image, partition).and_then(|id| ends.get(&id).copied());
            Position {
                topic: &partition.topic,
                partition: partition.partition,
                committed,
                end_offset,
                lag: end_offset.zip(committed).map(|(end, at)| end.saturating_sub(at).max(0)),
                member_id: member.map(|it| &*it.member_id),
                client_id: member.map(|it| &*it.client_id),
            }
        });
        positions.collect()
    }
}

fn id_of(image: &Image, partition: &TopicPartition) -> Option<PartitionId> {
    Some(PartitionId { topic: image.topic(&partition.topic)?.id, index: partition.partition })
}

fn total_lag(positions: &[Position]) -> Option<i64> {
    positions.iter().filter_map(|it| it.lag).reduce(i64::saturating_add)
}

fn topic_count(positions: &[Position]) -> usize {
    positions.chunk_by(|one, next| one.topic == next.topic).count()
}

fn no_group(id: &str) -> Refusal {
    not_found(format!("there is no group {id:?}"))
}

/// Without the offsets topic there are no groups, and asking for a coordinator would create it.
fn coordinator(image: &Image, id: &str) -> Result<BrokerId, Refusal> {
    let topic = image.topic(OFFSETS_TOPIC).ok_or_else(|| no_group(id))?;
    let index =
        partition_for(id, NonZeroU32::new(topic.partitions.len() as u32).ok_or_else(|| no_group(id))?);
    let leader = topic.partitions[index as usize].leader;
    leader.ok_or_else(|| {
        unavailable(format!("the group has no coordinator, as {OFFSETS_TOPIC}-{index} is offline"))
    })
}

async fn look_up(console: &Console, image: &Image, id: &str) -> Result<Group, Refusal> {
    let admin = console.admin(image).await.map_err(unavailable)?;
    match tokio::try_join!(admin.describe_group(id), admin.group_offsets(id)) {
        Ok((info, commits)) => Ok(Group { info, commits }),
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => Err(no_group(id)),
        Err(error) => Err(unavailable(error)),
    }
}

pub(super) async fn list(
    State(console): State<Arc<Console>>,
    filter: Params<Filter>,
    paging: Params<Paging>,
) -> Answer {
    let (image, filter, paging) = (console.image()?, filter?.0, Paging::read(paging)?);
    let (mut problems, mut listed, mut cost) = (Problems::default(), BTreeMap::new(), 0);
    if let Some(topic) = image.topic(OFFSETS_TOPIC) {
        if topic.partitions.iter().any(|it| it.leader.is_none()) {
            problems.note::<()>(Err(format!("groups may be missing, as some of {OFFSETS_TOPIC} is offline")));
        }
        let matches = matcher(&filter.search);
        for (broker, answer) in console.ask_all(&image, &ListGroupsRequest::default(), 5).await {
            let answer = answer.and_then(|it| check(broker, it.error_code).map(|()| it.groups));
            let groups = problems.note(answer).unwrap_or_default();
            cost += groups.len();
            let wanted = groups.into_iter().filter(|it| matches(&it.group_id));
            listed.extend(wanted.map(|it| (it.group_id.0.clone(), (broker, it))));
        }
    }
    let page = Vec::from_iter(paging.of(listed.values()));

    let (mut groups, mut items) = (Vec::new(), 0);
    for some in page.chunks(GROUPS_AT_ONCE) {
        if items > MAX_ITEMS {
            problems
                .note::<()>(Err("these groups are too large to measure at once; search for fewer".into()));
            break;
        }
        for found in join_all(some.iter().map(|(_, it)| look_up(&console, &image, &it.group_id))).await {
            let group = problems.note(found.map_err(|refusal| refusal.1));
            items += group.as_ref().map_or(0, |it| it.commits.len() + it.info.members.len());
            groups.push(group);
        }
    }
    let ids = Vec::from_iter(groups.iter().flatten().flat_map(|group| group.ids(&image)));
    cost += ids.len() + groups.len() * GROUP_COST;
    let ends = console.offsets(&image, ids, LATEST, &mut problems).await;

    let rows = page.iter().enumerate().map(|(place, (broker, listing))| {
        let group = groups.get(place).and_then(Option::as_ref);
        let positions = group.map(|it| it.positions(&image, &ends));
        json!({
            "id": listing.group_id.as_str(),
            "state": listing.group_state.as_str(),
            "type": listing.group_type.to_lowercase(),
            "coordinator": broker,
            "member_count": group.map(|it| it.info.members.len()),
            "topic_count": positions.as_deref().map(topic_count),
            "partition_count": positions.as_ref().map(Vec::len),
            "lag": positions.as_deref().and_then(total_lag),
        })
    });
    Ok(Json(json!({
        "total": listed.len(),
        "groups": Vec::from_iter(rows),
        "problems": problems,
        "refresh_ms": refresh_interval(cost).as_millis() as u64,
    })))
}

pub(super) async fn describe(
    State(console): State<Arc<Console>>,
    wanted: Params<Wanted>,
    paging: Params<Paging>,
) -> Answer {
    let (image, wanted, paging) = (console.image()?, wanted?.0, Paging::read(paging)?);
    let coordinator = coordinator(&image, &wanted.id)?;
    let (group, mut problems) = (look_up(&console, &image, &wanted.id).await?, Problems::default());
    let ends = console.offsets(&image, group.ids(&image), LATEST, &mut problems).await;
    let mut positions = group.positions(&image, &ends);
    let (GroupInfo { id, state, group_type, epoch, assignor, members, .. }, topics) =
        (&group.info, topic_count(&positions));
    if wanted.sort == Order::Lag {
        positions.sort_by_key(|it| Reverse(it.lag));
    }
    Ok(Json(json!({
        "id": id,
        "state": state,
        "type": group_type,
        "coordinator": coordinator,
        "epoch": epoch,
        "assignor": assignor,
        "member_count": members.len(),
        "topic_count": topics,
        "partition_count": positions.len(),
        "lag": total_lag(&positions),
        "members": Vec::from_iter(paging.skipping(wanted.skip_members).of(members).map(member)),
        "partitions": Vec::from_iter(paging.of(&positions)),
        "problems": problems,
        "refresh_ms": refresh_interval(positions.len() + members.len()).as_millis() as u64,
    })))
}

fn member(member: &MemberInfo) -> Value {
    let by_topic = member.assignment.chunk_by(|one, next| one.topic == next.topic).map(|some| {
        json!({ "topic": some[0].topic, "partitions": Vec::from_iter(some.iter().map(|it| it.partition)) })
    });
    json!({
        "member_id": member.member_id,
        "instance_id": member.instance_id,
        "client_id": member.client_id,
        "host": member.host,
        "assignment": Vec::from_iter(by_topic),
    })
}
