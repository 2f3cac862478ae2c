//! Steps of KIP-848 groups.
//!
//! Which member gets which partition is each broker's own choice. So a lone member's replies are compared in full,
//! while a larger group is brought to rest after each step, and only what its members have between them is compared.
//! [`hand_over`] follows a rebalance, by the number of partitions.

use bytes::{BufMut, Bytes};
use shardlog_harness::messages::consumer_group_describe_response::{DescribedGroup, Member};
use shardlog_harness::messages::consumer_group_heartbeat_request::TopicPartitions;
use shardlog_harness::messages::consumer_protocol_assignment::TopicPartition;
use shardlog_harness::messages::join_group_request::JoinGroupRequestProtocol;
use shardlog_harness::messages::leave_group_request::MemberIdentity;
use shardlog_harness::messages::offset_fetch_request::OffsetFetchRequestGroup;
use shardlog_harness::messages::sync_group_request::SyncGroupRequestAssignment;
use shardlog_harness::messages::*;
use shardlog_harness::protocol::{Encodable, StrBytes};
use shardlog_harness::{text, wait_to_see};

use super::groups::{self, Sender};
use super::side::Side;
use super::{offsets, transactions};

type Beat = ConsumerGroupHeartbeatRequest;
type Beaten = ConsumerGroupHeartbeatResponse;

const LONG_MS: i32 = 600_000;
const LEAVING: i32 = -1;
const AWAY: i32 = -2;
/// For the steps that tell a whole story, and delete their group afterwards.
const SCRATCH: &str = "scratch";
/// Divides evenly between two members, and no other step changes it.
const EVEN_TOPIC: &str = "even";

pub fn prepare(side: &mut Side) {
    side.connection.create_topic(EVEN_TOPIC, 4, &[]);
    transactions::start_producers(side);
}

/// With the members oldest first.
fn look_up(side: &mut Side, group: &GroupId) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
    let mut found = side.connection.call(&request).groups.remove(0);
    found.members.sort_by_key(|member| side.alias(&member.member_id));
    found
}

fn all_groups(side: &mut Side) -> Vec<GroupId> {
    let request = ListGroupsRequest::default().with_types_filter(vec![text("consumer")]);
    side.connection.call(&request).groups.into_iter().map(|group| group.group_id).collect()
}

fn delete(side: &mut Side, group: &GroupId) {
    let members = look_up(side, group).members.into_iter();
    let members = members.map(|member| MemberIdentity::default().with_member_id(member.member_id));
    let leave = LeaveGroupRequest::default().with_group_id(group.clone()).with_members(members.collect());
    side.connection.call(&leave);
    side.connection.call(&DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]));
}

pub fn delete_all(side: &mut Side) {
    all_groups(side).iter().for_each(|group| delete(side, group));
}

/// What a member has once it has given up what it must.
fn owned(member: &Member) -> Vec<TopicPartitions> {
    let kept = member.assignment.topic_partitions.iter().filter_map(|had| {
        let target =
            member.target_assignment.topic_partitions.iter().find(|it| it.topic_id == had.topic_id)?;
        let partitions = had.partitions.iter().copied().filter(|index| target.partitions.contains(index));
        Some(TopicPartitions::default().with_topic_id(had.topic_id).with_partitions(partitions.collect()))
    });
    kept.collect()
}

/// A heartbeat that says that nothing has changed.
fn beat_of(group: &GroupId, member: &Member) -> Beat {
    let beat = Beat::default().with_group_id(group.clone()).with_member_id(member.member_id.clone());
    beat.with_member_epoch(member.member_epoch)
}

fn joining(side: &mut Side, group: &GroupId, topics: &[&str]) -> Beat {
    Beat::default()
        .with_group_id(group.clone())
        .with_member_id(text(&format!("member-{:08x}", side.rng.u32(..))))
        .with_rebalance_timeout_ms(LONG_MS)
        .with_subscribed_topic_names(Some(topics.iter().map(|topic| text(topic)).collect()))
        .with_topic_partitions(Some(Vec::new()))
}

/// Two rounds of heartbeats that claim nothing: one frees partitions, and the next hands them out.
fn bring_to_rest(side: &mut Side, group: &GroupId) {
    for _ in 0..2 {
        for member in look_up(side, group).members {
            side.connection.call(&beat_of(group, &member).with_topic_partitions(Some(Vec::new())));
        }
    }
}

/// How much of a heartbeat's assignment is compared.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Partitions,
    Counts,
    Nothing,
}

/// Returns the reply as it came.
fn compare_beat(side: &mut Side, version: i16, request: &Beat, detail: Detail) -> Beaten {
    let mut original = Beaten::default().with_error_code(-1);
    side.compare_as(version, request, |side, mut reply| {
        original = reply.clone();
        if let Some(id) = reply.member_id.as_ref().filter(|id| !id.is_empty()) {
            side.alias(id);
        }
        reply.member_epoch = reply.member_epoch.min(1);
        reply.assignment.take_if(|_| detail == Detail::Nothing);
        if detail == Detail::Counts {
            let topics = reply.assignment.iter_mut().flat_map(|it| &mut it.topic_partitions);
            topics.for_each(|topic| topic.partitions.fill(0));
        }
        reply
    });
    original
}

fn subscription(side: &mut Side) -> &'static [&'static str] {
    side.pick(&[
        &["alpha"][..],
        &["alpha"],
        &["alpha", "beta"],
        &["beta", EVEN_TOPIC],
        &["gamma"],
        &["a/b"],
        &[],
    ])
}

fn instance(side: &mut Side) -> StrBytes {
    text(side.pick(&["host-1", "host-2"]))
}

/// One for each group, as a tied vote makes Kafka start a new epoch at every heartbeat.
fn assignor(group: &GroupId) -> StrBytes {
    text(if group.as_str() == groups::GROUPS[0] { "range" } else { "uniform" })
}

fn join(side: &mut Side, version: i16, group: &GroupId, members: &[Member]) -> Beat {
    let topics = subscription(side);
    let mut beat = joining(side, group, topics)
        .with_instance_id(side.one_in(3).then(|| instance(side)))
        .with_rack_id(side.one_in(4).then(|| text("rack")))
        .with_server_assignor(side.rng.bool().then(|| assignor(group)));
    let dynamic = Vec::from_iter(members.iter().filter(|member| member.instance_id.is_none()));
    if !dynamic.is_empty() && side.one_in(4) {
        // As after being fenced. Kafka would refuse a static member.
        beat = in_full(beat).with_member_id(side.pick(&dynamic).member_id.clone()).with_instance_id(None);
    } else if version == 0 && side.rng.bool() {
        beat.member_id = text("");
    }
    beat
}

/// Kafka would carry over the rack and the assignor that a returning member leaves out.
fn in_full(beat: Beat) -> Beat {
    let assignor = assignor(&beat.group_id);
    beat.with_rack_id(Some(text("new rack"))).with_server_assignor(Some(assignor))
}

fn carry_on(side: &mut Side, group: &GroupId, member: &Member) -> Beat {
    let mut beat =
        beat_of(group, member).with_instance_id(member.instance_id.clone().filter(|_| side.rng.bool()));
    beat.topic_partitions = side.rng.bool().then(|| owned(member));
    match side.rng.u8(..12) {
        0 | 1 => beat.member_epoch = LEAVING,
        2 | 3 => (beat.member_epoch, beat.instance_id) = (AWAY, member.instance_id.clone()),
        4..7 => beat.subscribed_topic_names = Some(subscription(side).iter().map(|it| text(it)).collect()),
        7 => {
            beat.subscribed_topic_names = Some(member.subscribed_topic_names.clone());
            beat.rebalance_timeout_ms = LONG_MS;
        }
        8 => beat.rack_id = Some(text("other rack")),
        _ => {}
    }
    beat
}

fn spoil(side: &mut Side, beat: &mut Beat) {
    match side.rng.u8(..12) {
        0 if beat.member_epoch != 0 => beat.member_id = text("stranger"),
        1 => beat.member_id = text(""),
        2 => beat.member_epoch = side.pick(&[-3, 1_000_000, i32::MAX]),
        3 if beat.member_epoch != 0 => beat.instance_id = Some(instance(side)),
        4 => beat.instance_id = Some(text(side.pick(&["", " "]))),
        5 => beat.rack_id = Some(text("")),
        6 => beat.server_assignor = Some(text(side.pick(&["", "sticky", "Range"]))),
        7 => beat.rebalance_timeout_ms = side.pick(&[-1, i32::MAX]),
        8 => beat.subscribed_topic_names = None,
        9 => beat.topic_partitions = None,
        _ => {
            let topic = TopicPartitions::default().with_topic_id(side.topics[EVEN_TOPIC].0);
            beat.topic_partitions = Some(vec![topic.with_partitions(vec![0, 1, 2, 3, 99])]);
        }
    }
}

pub fn heartbeat(side: &mut Side) {
    let (version, group) = (side.version::<Beat>(), groups::group_id(side));
    let members = look_up(side, &group).members;
    let mut beat = if members.is_empty() || side.one_in(5) {
        join(side, version, &group, &members)
    } else {
        let member = side.pick(&members);
        carry_on(side, &group, &member)
    };
    if side.one_in(4) {
        spoil(side, &mut beat);
    }
    let is_alone = members.iter().all(|member| member.member_id == beat.member_id);
    let detail = if is_alone { Detail::Partitions } else { Detail::Nothing };
    let reply = compare_beat(side, version, &beat, detail);
    if (reply.error_code, reply.member_epoch) == (0, AWAY) {
        compare_description(side, vec![group.clone()]);
        if side.one_in(3) {
            compare_beat(side, version, &beat.clone().with_member_epoch(1_000_000), detail);
        }
        let topics = subscription(side);
        let successor = in_full(joining(side, &group, topics)).with_instance_id(beat.instance_id);
        compare_beat(side, version, &successor, detail);
    }
    if !is_alone {
        bring_to_rest(side, &group);
    }
}

/// A second member joins, and later one of the two leaves. They heartbeat in any order, are slow to give up
/// partitions, and miss replies.
pub fn hand_over(side: &mut Side) {
    let (version, group) = (side.version::<Beat>(), text(SCRATCH));
    let assignor = Some(text(side.pick(&["uniform", "range"])));
    let mut members = Vec::new();
    for turn in 0..14 {
        if turn < 2 {
            members.push(joining(side, &group, &[EVEN_TOPIC]).with_server_assignor(assignor.clone()));
        } else if turn == 11 {
            let leaver = members.remove(side.rng.usize(..2)).with_member_epoch(LEAVING);
            compare_beat(side, version, &leaver, Detail::Counts);
        }
        let index = if turn < 2 { turn } else { side.rng.usize(..members.len()) };
        let beat = &mut members[index];
        let mut reply = compare_beat(side, version, beat, Detail::Counts);
        if turn >= 2 && side.one_in(4) {
            reply = compare_beat(side, version, beat, Detail::Counts);
        }
        // Only a member that has given up all that it must moves on to the next epoch.
        side.note(version, beat, &(reply.member_epoch > beat.member_epoch));
        beat.member_epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment.filter(|_| turn < 2 || !side.one_in(4)) {
            let topics = assignment.topic_partitions.into_iter();
            let topics = topics.map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            beat.topic_partitions = Some(topics.collect());
        }
        side.compare(4, &ListGroupsRequest::default());
    }
    delete(side, &group);
}

/// In a group of its own, as Kafka resolves a group's patterns in the background, and only now and then.
pub fn subscribe_by_pattern(side: &mut Side) {
    let group = text(SCRATCH);
    let pattern =
        side.pick(&["even", "e.*|.*a", "(?i)EVEN", "lph|even", r"\w{4}", ".*", "(", "(?=even)", "*"]);
    let mut beat = joining(side, &group, &[]).with_subscribed_topic_regex(Some(text(pattern)));
    beat.subscribed_topic_names.take_if(|_| side.rng.bool());
    if compare_beat(side, 1, &beat, Detail::Nothing).error_code == 0 {
        let look = || {
            bring_to_rest(side, &group);
            look_up(side, &group).members.remove(0)
        };
        let member = wait_to_see("a pattern's topics", look, |it| !it.assignment.topic_partitions.is_empty());
        compare_description(side, vec![group.clone()]);
        let beat = beat_of(&group, &member).with_subscribed_topic_regex(Some(text("")));
        compare_beat(side, 1, &beat, Detail::Partitions);
    }
    delete(side, &group);
}

/// A message of the classic consumer protocol.
fn embedded(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).unwrap();
    bytes.into()
}

/// A classic group gains a member of the new protocol, if it can, and loses it again.
pub fn change_over(side: &mut Side) {
    let (version, group) = (side.version::<Beat>(), text::<GroupId>(SCRATCH));
    let metadata = embedded(&ConsumerProtocolSubscription::default().with_topics(vec![text(EVEN_TOPIC)]));
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(metadata);
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(LONG_MS)
        .with_rebalance_timeout_ms(LONG_MS)
        .with_protocol_type(text(side.pick(&["consumer", "consumer", "consumer", "connect"])))
        .with_protocols(vec![protocol]);
    let joined = side.connection.call_at(3, &join);
    side.alias(&joined.member_id);
    let all = TopicPartition::default().with_topic(text(EVEN_TOPIC)).with_partitions(vec![0, 1, 2, 3]);
    let assignment = embedded(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]));
    let share = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(side.usually(assignment, &[Bytes::from("?")]));
    let sync =
        SyncGroupRequest::default().with_group_id(group.clone()).with_member_id(joined.member_id.clone());
    side.compare(3, &sync.with_generation_id(joined.generation_id).with_assignments(vec![share]));

    let classic =
        HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(joined.member_id.clone());
    let classic = classic.with_generation_id(joined.generation_id);
    let newcomer = joining(side, &group, &[EVEN_TOPIC]);
    for epoch in [0, LEAVING] {
        compare_beat(side, version, &newcomer.clone().with_member_epoch(epoch), Detail::Counts);
        compare_description(side, vec![group.clone()]);
        side.compare(5, &ListGroupsRequest::default());
        if epoch == 0 {
            side.compare(4, &classic);
        }
    }
    side.compare(
        0,
        &LeaveGroupRequest::default().with_group_id(group.clone()).with_member_id(joined.member_id),
    );
    delete(side, &group);
}

pub fn describe(side: &mut Side) {
    let groups = side.distinct(groups::group_id);
    compare_description(side, groups);
}

fn compare_description(side: &mut Side, groups: Vec<GroupId>) {
    let version = side.version::<ConsumerGroupDescribeRequest>();
    let request = ConsumerGroupDescribeRequest::default()
        .with_group_ids(groups)
        .with_include_authorized_operations(side.rng.bool());
    side.compare_as(version, &request, |_, reply| Vec::from_iter(reply.groups.into_iter().map(comparable)));
}

/// The group with its epochs as ranks, and the partitions that its members have, and are to have, between them.
fn comparable(mut group: DescribedGroup) -> (DescribedGroup, (Vec<String>, Vec<String>)) {
    let mut pooled = [Vec::new(), Vec::new()];
    for member in &mut group.members {
        if member.member_epoch > 0 {
            member.member_epoch = 1 + i32::from(member.member_epoch == group.assignment_epoch);
        }
        for (pool, assignment) in
            pooled.iter_mut().zip([&mut member.assignment, &mut member.target_assignment])
        {
            for topic in std::mem::take(&mut assignment.topic_partitions) {
                let name = topic.topic_name.as_str();
                pool.extend(
                    topic.partitions.iter().map(|index| format!("{name} {} {index}", topic.topic_id)),
                );
            }
        }
    }
    // The state tells whether an assignment is due.
    (group.group_epoch, group.assignment_epoch) = (0, 0);
    (group, pooled.into())
}

/// Mostly a current member, if there is one.
fn sender(side: &mut Side, may_be_static: bool) -> Sender {
    let group = groups::group_id(side);
    let members = look_up(side, &group).members;
    let mut sender = Sender { group, member: text(""), instance: None, generation: -1 };
    if !members.is_empty() && !side.one_in(8) {
        let member = side.pick(&members);
        (sender.member, sender.generation) = (member.member_id, member.member_epoch);
        sender.instance = member.instance_id.filter(|_| may_be_static);
    }
    match side.rng.u8(..12) {
        0 => sender.member = text("stranger"),
        1 | 2 => sender.generation = side.pick(&[-1, 0, 1_000_000]),
        _ => {}
    }
    sender
}

pub fn offset_commit(side: &mut Side) {
    // Kafka would refuse a member's commit in an earlier version.
    let version = side.version::<OffsetCommitRequest>().max(9);
    offsets::commit_as(side, version, sender);
}

pub fn transactional_commit(side: &mut Side) {
    transactions::commit_offsets_as(side, sender);
}

pub fn offset_fetch(side: &mut Side) {
    let Sender { group, member, generation, .. } = sender(side, false);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(group)
        .with_member_id(Some(member).filter(|id| !id.is_empty() || generation >= 0))
        .with_member_epoch(generation)
        .with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(side.rng.bool());
    side.compare(9, &request);
}

/// An administrator removes a member.
pub fn leave_group(side: &mut Side) {
    let version = side.version::<LeaveGroupRequest>().max(3);
    let Sender { group, member, instance, .. } = sender(side, true);
    let member = if instance.is_some() && side.rng.bool() { text("") } else { member };
    let leaver = MemberIdentity::default().with_member_id(member).with_group_instance_id(instance);
    side.compare(
        version,
        &LeaveGroupRequest::default().with_group_id(group.clone()).with_members(vec![leaver]),
    );
    bring_to_rest(side, &group);
}
