//! Steps of the classic group protocol.
//!
//! A join or a sync may wait for the group's other member, so those steps play that member's part too. A
//! group has at most two members, since among more Kafka's choice of a new leader is arbitrary.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use shardlog_harness::messages::join_group_request::JoinGroupRequestProtocol;
use shardlog_harness::messages::leave_group_request::MemberIdentity;
use shardlog_harness::messages::sync_group_request::SyncGroupRequestAssignment;
use shardlog_harness::messages::*;
use shardlog_harness::protocol::{Encodable, StrBytes};
use shardlog_harness::{Connection, Pending, ResponseError, error, text, wait_until};

use super::offsets;
use super::side::Side;

pub const GROUPS: [&str; 3] = ["readers", "writers", "grüppe/1"];
/// Longer than any sequence takes.
const LONG_MS: i32 = 600_000;

/// What the members remember from their joins.
#[derive(Default)]
pub struct Groups {
    /// By member id.
    joins: BTreeMap<StrBytes, (i16, JoinGroupRequest)>,
    /// The generation and the leader.
    latest: BTreeMap<GroupId, (i32, StrBytes)>,
}

/// Whom a request claims to come from.
#[derive(Clone)]
pub struct Sender {
    pub group: GroupId,
    pub member: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
}

pub fn group_id(side: &mut Side) -> GroupId {
    let usual = side.pick(&[GROUPS[0], GROUPS[0], GROUPS[0], GROUPS[1], GROUPS[2]]);
    text(if side.one_in(30) { "" } else { usual })
}

/// The group's state and its members, oldest first.
fn look_up(side: &mut Side, group: &GroupId) -> (String, Vec<Sender>) {
    let request = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
    let found = side.connection.call_at(5, &request).groups.remove(0);
    let generation = side.groups.latest.get(group).map_or(0, |(generation, _)| *generation);
    let mut members: Vec<_> = (found.members.into_iter())
        .map(|m| Sender {
            group: group.clone(),
            member: m.member_id,
            instance: m.group_instance_id,
            generation,
        })
        .collect();
    members.iter().for_each(|sender| _ = side.alias(&sender.member));
    members.sort_by_key(|sender| side.alias(&sender.member));
    (found.group_state.to_string(), members)
}

/// Mostly a current member, if there is one. `may_be_static` is whether the version has an instance id.
pub fn sender(side: &mut Side, may_be_static: bool) -> Sender {
    let group = group_id(side);
    let (_, members) = look_up(side, &group);
    let outsider = Sender { group, member: text(""), instance: None, generation: -1 };
    let mut sender = if members.is_empty() || side.one_in(10) { outsider } else { side.pick(&members) };
    match side.rng.u8(..24) {
        0 => sender.member = text("stranger"),
        1 => sender.instance = Some(text(side.pick(&["host-1", "host-2"]))),
        2 => sender.instance = None,
        3 => sender.generation += side.pick(&[-1, 1]),
        _ => {}
    }
    Sender { instance: sender.instance.filter(|_| may_be_static), ..sender }
}

pub fn wait_for_coordinators(side: &mut Side) {
    let find = FindCoordinatorRequest::default().with_key(text(GROUPS[0]));
    wait_until("the group coordinators", || {
        side.connection.call_at(0, &find).error_code == 0
            && side.connection.call(&ListGroupsRequest::default()).error_code == 0
            && GROUPS
                .iter()
                .chain(&[""])
                .all(|group| look_up(side, &text(group)).0 == "Dead" || group.is_empty())
    });
}

pub fn delete_all(side: &mut Side) {
    for group in GROUPS.iter().chain(&[""]).map(|group| text::<GroupId>(group)) {
        let members =
            look_up(side, &group).1.into_iter().map(|s| MemberIdentity::default().with_member_id(s.member));
        let leave = LeaveGroupRequest::default().with_group_id(group.clone()).with_members(members.collect());
        side.connection.call(&leave);
        side.connection.call(&DeleteGroupsRequest::default().with_groups_names(vec![group]));
    }
    side.groups = Groups::default();
}

pub fn find_coordinator(side: &mut Side) {
    let version = side.version::<FindCoordinatorRequest>();
    let request = match version {
        ..4 => FindCoordinatorRequest::default().with_key(group_id(side).0),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(side.some(|side| group_id(side).0)),
    };
    side.compare(version, &request);
}

/// Always in one order, since Kafka breaks a tied vote arbitrarily.
fn protocols(side: &mut Side) -> Vec<JoinGroupRequestProtocol> {
    let mut metadata = Vec::new();
    metadata.put_i16(0);
    let topics = vec![text(side.usually("alpha", &["beta"]))];
    ConsumerProtocolSubscription::default().with_topics(topics).encode(&mut metadata, 0).unwrap();
    let protocol = JoinGroupRequestProtocol::default().with_metadata(metadata.into());
    let names = side.usually(&["range", "sticky"][..], &[&["range"], &["sticky"], &["other"], &[]]);
    names.iter().map(|name| protocol.clone().with_name(text(name))).collect()
}

pub fn join_group(side: &mut Side) {
    let version = side.version::<JoinGroupRequest>();
    let mut joiner = sender(side, version >= 5);
    let (_, members) = look_up(side, &joiner.group);
    if side.one_in(3) {
        // A new member, or a static one that has restarted.
        joiner.member = text("");
        joiner.instance = (version >= 5 && side.rng.bool()).then(|| text(side.pick(&["host-1", "host-2"])));
    }
    let is_joiner =
        |m: &Sender| m.member == joiner.member || (m.instance.is_some() && m.instance == joiner.instance);
    let others: Vec<_> = members.into_iter().filter(|member| !is_joiner(member)).collect();
    if others.len() == 2 && joiner.member.is_empty() {
        return;
    }
    let mut request = JoinGroupRequest::default()
        .with_group_id(joiner.group.clone())
        .with_member_id(joiner.member)
        .with_group_instance_id(joiner.instance)
        .with_session_timeout_ms(if side.one_in(15) { side.pick(&[-1, 5_999, 1_800_001]) } else { LONG_MS })
        .with_rebalance_timeout_ms(LONG_MS)
        .with_protocol_type(text(side.usually("consumer", &["consumer", "connect", ""])))
        .with_protocols(protocols(side));
    loop {
        let mut join = Join::send(side, version, request.clone());
        // Either it is answered, or it starts a rebalance that waits for the other member.
        let mut waits = false;
        wait_until("a join to take effect", || {
            waits = !others.is_empty() && look_up(side, &joiner.group).0 == "PreparingRebalance";
            waits || join.connection.has_reply()
        });
        if waits {
            finish_rebalance(side, &others);
        }
        let reply = join.receive(side);
        if error(reply.error_code) != Some(ResponseError::MemberIdRequired) {
            return;
        }
        request.member_id = reply.member_id;
    }
}

/// Probes a group that waits for these members, and then has them join again.
fn finish_rebalance(side: &mut Side, awaited: &[Sender]) {
    for _ in 0..3 {
        side.pick(&[heartbeat, describe_groups, offsets::offset_commit])(side);
    }
    let joins = awaited.iter().map(|sender| {
        let (version, request) = side.groups.joins[&sender.member].clone();
        Join::send(side, version, request.with_member_id(sender.member.clone()))
    });
    for join in joins.collect::<Vec<_>>() {
        join.receive(side);
    }
}

/// A join under way, on a connection of its own.
struct Join {
    connection: Connection,
    pending: Pending<JoinGroupRequest>,
    version: i16,
    request: JoinGroupRequest,
}

impl Join {
    fn send(side: &Side, version: i16, request: JoinGroupRequest) -> Self {
        let mut connection = side.connect();
        Self { pending: connection.send_at(version, &request), connection, version, request }
    }

    fn receive(mut self, side: &mut Side) -> JoinGroupResponse {
        let reply = self.connection.receive(self.pending);
        let ids = reply.members.iter().map(|member| &member.member_id).chain([&reply.member_id]);
        ids.filter(|id| !["", "stranger"].contains(&id.as_str())).for_each(|id| _ = side.alias(id));
        side.note(self.version, &self.request, &reply);
        if reply.error_code == 0 {
            side.groups
                .latest
                .insert(self.request.group_id.clone(), (reply.generation_id, reply.leader.clone()));
            side.groups.joins.insert(reply.member_id.clone(), (self.version, self.request));
        }
        reply
    }
}

fn sync_request(side: &mut Side, sender: Sender, members: &[Sender]) -> SyncGroupRequest {
    let shares = members.iter().filter_map(|member| {
        let share = SyncGroupRequestAssignment::default().with_member_id(member.member.clone());
        (!side.one_in(6)).then(|| share.with_assignment(Bytes::from(side.rng.u8(..).to_string())))
    });
    SyncGroupRequest::default()
        .with_assignments(shares.collect())
        .with_group_id(sender.group)
        .with_member_id(sender.member)
        .with_group_instance_id(sender.instance)
        .with_generation_id(sender.generation)
}

pub fn sync_group(side: &mut Side) {
    let version = side.version::<SyncGroupRequest>();
    let sender = sender(side, version >= 3);
    let (state, members) = look_up(side, &sender.group);
    let leader = members.iter().find(|member| member.member == side.groups.latest[&sender.group].1);
    let awaited = leader.filter(|leader| state == "CompletingRebalance" && leader.member != sender.member);
    let request = sync_request(side, sender, &members)
        .with_protocol_type(side.usually(Some("consumer"), &[None, Some("connect")]).map(text))
        .with_protocol_name(side.usually(Some("range"), &[None, Some("sticky")]).map(text));

    let mut connection = side.connect();
    let pending = connection.send_at(version, &request);
    if let Some(leader) = awaited {
        let leaders_request = sync_request(side, leader.clone(), &members);
        side.compare(3, &leaders_request);
    }
    side.note(version, &request, &connection.try_receive(pending));
}

pub fn heartbeat(side: &mut Side) {
    let version = side.version::<HeartbeatRequest>();
    let Sender { group, member, instance, generation } = sender(side, version >= 3);
    let request = HeartbeatRequest::default().with_group_id(group).with_generation_id(generation);
    side.compare(version, &request.with_member_id(member).with_group_instance_id(instance));
}

pub fn leave_group(side: &mut Side) {
    let version = side.version::<LeaveGroupRequest>();
    let Sender { group, member, instance, .. } = sender(side, version >= 3);
    let mut request = LeaveGroupRequest::default().with_group_id(group.clone());
    if version >= 3 {
        let leaver = MemberIdentity::default().with_member_id(side.usually(member, &[text("")]));
        let stranger = side.one_in(6).then(|| MemberIdentity::default().with_member_id(text("stranger")));
        request.members = [leaver.with_group_instance_id(instance)].into_iter().chain(stranger).collect();
    } else {
        request.member_id = member;
    }
    side.compare(version, &request);
    let (state, members) = look_up(side, &group);
    if state == "PreparingRebalance" {
        finish_rebalance(side, &members);
    }
}

pub fn describe_groups(side: &mut Side) {
    let version = side.version::<DescribeGroupsRequest>();
    let request = DescribeGroupsRequest::default()
        .with_groups(side.distinct(group_id))
        .with_include_authorized_operations(version >= 3 && side.rng.bool());
    side.compare(version, &request);
}

pub fn list_groups(side: &mut Side) {
    let version = side.version::<ListGroupsRequest>();
    let mut filter = |since, words: &[&str]| match version >= since && side.rng.bool() {
        true => side.some(|side| text(side.pick(words))),
        false => Vec::new(),
    };
    let request = ListGroupsRequest::default()
        .with_states_filter(filter(4, &["Stable", "empty", " EMPTY ", "CompletingRebalance", "Sleepy"]))
        .with_types_filter(filter(5, &["classic", "Classic", "consumer", "other"]));
    side.compare(version, &request);
}

pub fn delete_groups(side: &mut Side) {
    let version = side.version::<DeleteGroupsRequest>();
    let request = DeleteGroupsRequest::default().with_groups_names(side.some(group_id));
    side.compare(version, &request);
}
