//! The first round of a rebalance: members join, and a generation begins with a leader and a protocol.

use std::time::Duration;

use bytes::Bytes;
use shardlog_wire::ErrorCode;

use super::members::{Member, drop_repeats, protocol_bytes};
use super::{ClassicGroup, PENDING_BYTES, Phase, Saving, refuse_parked};
use crate::config::{MAX_PENDING_MEMBERS, for_log};
use crate::coordinator::Context;
use crate::{Answer, Generation, GroupState, Join, Joined, JoinedMember, Name, RequestId};

/// How long a new member may stay parked in its first join.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_mins(5);
/// The least time between looks at a group in which nobody has joined, as members may ask for a timeout of zero.
const MIN_JOIN_EXTENSION: Duration = Duration::from_secs(1);
/// How much of a client id goes into a member id, which has to fit the stored format.
const MAX_ID_PREFIX_BYTES: usize = 1024;

/// A static member's change of id in a stable group, with what it takes to undo it.
#[derive(Debug)]
pub(crate) struct Replacement {
    generation: Generation,
    old_id: Name,
    old: Box<Member>,
    new_id: Name,
    can_skip_assignment: bool,
}

impl ClassicGroup {
    /// On success the request has been answered or parked.
    pub(crate) fn join(
        &mut self,
        request: RequestId,
        mut join: Join,
        cx: &mut Context,
    ) -> Result<(), ErrorCode> {
        drop_repeats(&mut join.protocols);
        let held_id =
            join.instance_id.as_ref().and_then(|instance| self.members.id_of_instance(instance)).cloned();
        if !self.has_place_for(join.member_id.as_ref().or(held_id.as_ref()), cx) {
            if let Some(id) = &join.member_id {
                self.remove_pending(id);
                self.remove(id, cx);
                self.advance_join(cx);
            }
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if !self.shares_a_protocol_with(&join) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        match (join.member_id.clone(), held_id) {
            (Some(id), _) if !self.pending.contains_key(&id) => self.rejoin(request, &id, join, cx),
            // Only dynamic members are handed an id to come back with.
            (Some(_), _) if join.instance_id.is_some() => Err(ErrorCode::UnknownServerError),
            (Some(id), _) => self.add(request, id, join, cx),
            (None, Some(old_id)) => self.replace(request, old_id, join, cx),
            (None, None) if join.instance_id.is_none() && join.can_retry_with_id => {
                self.hand_out_id(request, &join, cx)
            }
            (None, None) => self.add(request, new_member_id(&join, cx), join, cx),
        }
    }

    fn has_place_for(&self, id: Option<&Name>, cx: &Context) -> bool {
        let member = id.and_then(|id| self.members.get(id));
        let max = cx.config.max_group_size;
        match self.state() {
            GroupState::Empty => true,
            // The first to join get the places, which shrinks a group that is over the limit.
            GroupState::PreparingRebalance => {
                member.is_some_and(|member| member.parked_join.is_some()) || self.members.parked_joins() < max
            }
            _ => member.is_some() || self.members.len() < max,
        }
    }

    fn shares_a_protocol_with(&self, join: &Join) -> bool {
        let type_fits = match self.phase {
            Phase::Empty => !join.protocol_type.is_empty(),
            _ => self.protocol_type.as_ref() == Some(&join.protocol_type),
        };
        type_fits && join.protocols.iter().any(|protocol| self.members.all_support(&protocol.name))
    }

    fn hand_out_id(&mut self, request: RequestId, join: &Join, cx: &mut Context) -> Result<(), ErrorCode> {
        if self.pending.len() >= MAX_PENDING_MEMBERS {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let id = new_member_id(join, cx);
        self.make_room(PENDING_BYTES + id.len(), cx)?;
        self.pending_bytes += PENDING_BYTES + id.len();
        let lapses = self.deadline_in(join.session_timeout, cx);
        self.pending.insert(id.clone(), lapses);
        cx.reply(request, Ok(Answer::MemberIdRequired(id)));
        Ok(())
    }

    fn add(&mut self, request: RequestId, id: Name, join: Join, cx: &mut Context) -> Result<(), ErrorCode> {
        let protocol_type = join.protocol_type.clone();
        let mut member = parked_member(request, join, cx);
        self.make_room(member.bytes(&id) + protocol_type.len(), cx)?;
        member.is_new = true;
        member.session_end = self.deadline_in(NEW_MEMBER_TIMEOUT, cx);
        self.remove_pending(&id);
        self.protocol_type = Some(protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
        if let Phase::Gathering { grew, .. } = &mut self.phase {
            *grew = true;
        }
        self.rebalance("a member joined", cx);
        Ok(())
    }

    fn rejoin(
        &mut self,
        request: RequestId,
        id: &Name,
        join: Join,
        cx: &mut Context,
    ) -> Result<(), ErrorCode> {
        self.known_member(Some(id), join.instance_id.as_deref())?;
        let member = self.members.get(id).ok_or(ErrorCode::UnknownMemberId)?;
        let lost_its_reply = member.protocols == join.protocols
            && match self.phase {
                Phase::Assigning { .. } => true,
                // The leader joins to have the work shared out again, as when a topic has grown.
                Phase::Stable => !self.is_leader(id),
                _ => false,
            };
        if lost_its_reply {
            cx.reply(request, Ok(Answer::Joined(self.joined(id))));
            return Ok(());
        }
        self.make_room(
            protocol_bytes(&join.protocols).saturating_sub(protocol_bytes(&member.protocols)),
            cx,
        )?;
        self.members.update(id, |member| {
            refuse_parked(member, ErrorCode::RebalanceInProgress, cx);
            member.protocols = join.protocols;
            member.session_timeout = join.session_timeout;
            member.rebalance_timeout = join.rebalance_timeout;
            member.parked_join = Some(request);
        });
        self.rebalance("a member asked for it", cx);
        Ok(())
    }

    /// A static member has restarted: it takes over its predecessor's place, and fences it.
    fn replace(
        &mut self,
        request: RequestId,
        old_id: Name,
        join: Join,
        cx: &mut Context,
    ) -> Result<(), ErrorCode> {
        let (new_id, can_skip_assignment) = (new_member_id(&join, cx), join.can_skip_assignment);
        let mut new = parked_member(request, join, cx);
        let old = self.members.get(&old_id).expect("an instance id is held by a member");
        (new.assignment, new.owes_sync) = (old.assignment.clone(), old.owes_sync);
        self.make_room(new.bytes(&new_id).saturating_sub(old.bytes(&old_id)), cx)?;
        let old = self.swap(&old_id, new_id.clone(), new, ErrorCode::FencedInstanceId, cx);

        if self.phase == Phase::Stable && self.members.elect_protocol() == self.protocol {
            let replacement =
                Replacement { generation: self.generation, old_id, old, new_id, can_skip_assignment };
            self.save(self.stored(), Saving::Replacement(replacement), cx);
        } else {
            // While assigning, the leader may already have given the old id its share (KAFKA-9801).
            self.rebalance("a static member came back", cx);
        }
        Ok(())
    }

    /// Puts `new` in the place of a member, whose parked requests get `error`.
    fn swap(
        &mut self,
        id: &Name,
        new_id: Name,
        new: Box<Member>,
        error: ErrorCode,
        cx: &mut Context,
    ) -> Box<Member> {
        let mut old = self.members.remove(id).expect("the caller found it");
        refuse_parked(&mut old, error, cx);
        if self.is_leader(id) {
            self.leader = Some(new_id.clone());
        }
        self.members.insert(new_id.clone(), new);
        self.renew_session(&new_id, cx);
        old
    }

    pub(super) fn replacement_saved(
        &mut self,
        change: Replacement,
        result: Result<(), ErrorCode>,
        cx: &mut Context,
    ) {
        let Replacement { generation, old_id, old, new_id, can_skip_assignment } = change;
        // A rebalance that began meanwhile answers the join, and stores its own outcome.
        if self.phase != Phase::Stable || self.generation != generation || self.members.get(&new_id).is_none()
        {
            return;
        }
        if let Err(error) = result {
            self.swap(&new_id, old_id, old, error, cx);
        } else if let Some(request) =
            self.members.update(&new_id, |member| member.parked_join.take()).flatten()
        {
            self.renew_session(&new_id, cx);
            let mut joined = self.joined(&new_id);
            if self.is_leader(&new_id) && can_skip_assignment {
                joined.skip_assignment = true;
            } else if self.is_leader(&new_id) {
                // An older client would assign afresh, to no effect, if it knew that it leads.
                (joined.leader, joined.members) = (Some(old_id), Vec::new());
            }
            cx.reply(request, Ok(Answer::Joined(joined)));
        }
    }

    /// The membership has changed: starts a rebalance, or moves on the one under way.
    pub(super) fn rebalance(&mut self, reason: &str, cx: &mut Context) {
        let timeout = |group: &Self| group.members.longest_rebalance_timeout();
        match self.phase {
            Phase::Empty if !self.members.is_empty() => {
                let until = self.deadline_in(cx.config.initial_rebalance_delay, cx);
                self.phase = Phase::Gathering { until, at_most: cx.now.instant + timeout(self), grew: false };
            }
            Phase::Assigning { .. } | Phase::Stable => {
                tracing::info!(group = ?for_log(&self.id), generation = self.generation.0, "rebalancing: {reason}");
                self.abandon_assignment(ErrorCode::RebalanceInProgress, cx);
                self.sync_until = None;
                self.phase = Phase::Joining { until: self.deadline_in(timeout(self), cx) };
            }
            Phase::Empty | Phase::Gathering { .. } | Phase::Joining { .. } => {}
        }
        self.advance_join(cx);
    }

    /// Ends the round if everyone is in, or its time is up.
    pub(super) fn advance_join(&mut self, cx: &mut Context) {
        let now = cx.now.instant;
        let all_joined = self.members.parked_joins() == self.members.len() && self.pending.is_empty();
        match self.phase {
            Phase::Gathering { until, at_most, grew: true } if until <= now && now < at_most => {
                let until = self.deadline_in(cx.config.initial_rebalance_delay.min(at_most - now), cx);
                self.phase = Phase::Gathering { until, at_most, grew: false };
            }
            Phase::Gathering { until, .. } if until <= now => self.complete_join(cx),
            Phase::Joining { until } if until <= now || all_joined => self.complete_join(cx),
            _ => {}
        }
    }

    fn complete_join(&mut self, cx: &mut Context) {
        // A static member keeps its place until its session ends.
        for id in
            self.members.ids_where(|member| member.parked_join.is_none() && member.instance_id.is_none())
        {
            tracing::info!(group = ?for_log(&self.id), member = ?id, "a member did not join the rebalance in time");
            self.remove(&id, cx);
        }
        let joined = self.members.ids_where(|member| member.parked_join.is_some());
        let timeout = self.members.longest_rebalance_timeout();
        if joined.is_empty() && !self.members.is_empty() {
            self.phase = Phase::Joining { until: self.deadline_in(timeout.max(MIN_JOIN_EXTENSION), cx) };
            return;
        }

        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        self.generation_ms = Some(cx.now.unix_ms);
        self.protocol = self.members.elect_protocol();
        self.leader = self.leader.take().filter(|leader| joined.contains(leader)).or(joined.first().cloned());
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.save_if_empty(cx);
        }
        self.phase = Phase::Assigning { saving: false };
        self.sync_until = Some(self.deadline_in(timeout, cx));
        for id in self.members.ids_where(|_| true) {
            let parked = self.members.update(&id, |member| {
                (member.is_new, member.owes_sync) = (false, true);
                member.parked_join.take()
            });
            self.renew_session(&id, cx);
            if let Some(request) = parked.flatten() {
                cx.reply(request, Ok(Answer::Joined(self.joined(&id))));
            }
        }
    }

    fn joined(&self, id: &Name) -> Joined {
        let everyone = self.members.iter().map(|(id, member)| JoinedMember {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_ref()).cloned().unwrap_or_default(),
        });
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member_id: id.clone(),
            members: if self.is_leader(id) { everyone.collect() } else { Vec::new() },
            skip_assignment: false,
        }
    }
}

fn parked_member(request: RequestId, join: Join, cx: &Context) -> Box<Member> {
    Box::new(Member {
        instance_id: join.instance_id,
        client_id: join.client_id,
        client_host: join.client_host,
        session_timeout: join.session_timeout,
        rebalance_timeout: join.rebalance_timeout,
        protocols: join.protocols,
        assignment: Bytes::new(),
        parked_join: Some(request),
        parked_sync: None,
        owes_sync: false,
        is_new: false,
        session_end: cx.now.instant + join.session_timeout,
    })
}

pub(crate) fn new_member_id(join: &Join, cx: &mut Context) -> Name {
    let prefix = join.instance_id.as_ref().unwrap_or(&join.client_id);
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
    let uuid = uuid::Builder::from_random_bytes(cx.random.u128(..).to_be_bytes()).into_uuid();
    format!("{prefix}-{uuid}").into()
}
