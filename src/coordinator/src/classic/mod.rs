//! Membership under the classic protocol, in which the group's leader assigns the work.
//!
//! A rebalance has two rounds: all members join (`join`), then all collect what the leader assigned (`sync`).
//! This file holds the state, and the ways in which a member stays or goes. Only settled states are written to
//! the log (`stored`), so a reload in mid-rebalance finds the last of them and the members join again.

mod join;
mod members;
mod stored;
mod succession;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use shardlog_wire::ErrorCode;

pub(crate) use self::join::new_member_id;
use self::members::{Member, Members};
pub(crate) use self::members::{drop_repeats, protocol_bytes};
pub(crate) use self::stored::Saving;
pub(crate) use self::succession::Bequest;
use crate::config::{MAX_GROUP_BYTES, for_log};
use crate::coordinator::Context;
use crate::record::each_subscribed;
use crate::{
    Answer, Caller, Description, Generation, GroupKind, GroupState, Listing, MemberDescription, Name,
    RequestId,
};

/// What a pending member costs beyond its id.
const PENDING_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Empty,
    /// An empty group's first members wait for more, so that a fleet that starts together rebalances once.
    Gathering {
        until: Instant,
        at_most: Instant,
        grew: bool,
    },
    /// Waits for every member to join again.
    Joining {
        until: Instant,
    },
    /// Waits for the leader's assignment, and then for its record to commit.
    Assigning {
        saving: bool,
    },
    Stable,
}

#[derive(Debug)]
pub(crate) struct ClassicGroup {
    id: Name,
    phase: Phase,
    generation: Generation,
    /// When this generation began; for an empty group, that starts its offsets' retention.
    generation_ms: Option<i64>,
    protocol_type: Option<Name>,
    protocol: Option<Name>,
    leader: Option<Name>,
    members: Members,
    /// Ids that were handed out and not yet joined with, and when each lapses.
    pending: BTreeMap<Name, Instant>,
    pending_bytes: usize,
    /// When members that still owe a SyncGroup are dropped.
    sync_until: Option<Instant>,
    /// How many of its records are queued or being appended.
    unsaved: usize,
    /// When to write again, after the log refused a record that no client would send again.
    save_again: Option<Instant>,
    /// No later than its earliest deadline. A heartbeat leaves it alone, so it is often too early.
    wake: Option<Instant>,
}

impl ClassicGroup {
    pub(crate) fn new(id: Name) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            generation: Generation::default(),
            generation_ms: None,
            protocol_type: None,
            protocol: None,
            leader: None,
            members: Members::default(),
            pending: BTreeMap::new(),
            pending_bytes: 0,
            sync_until: None,
            unsaved: 0,
            save_again: None,
            wake: None,
        }
    }

    pub(crate) fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Joining { .. } => GroupState::PreparingRebalance,
            Phase::Assigning { .. } => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let names = [&self.protocol_type, &self.protocol].into_iter().flatten().map(|name| name.len());
        self.members.bytes() + self.pending_bytes + names.sum::<usize>()
    }

    pub(crate) fn wake(&self) -> Option<Instant> {
        self.wake
    }

    pub(crate) fn is_deserted(&self) -> bool {
        self.phase == Phase::Empty && self.pending.is_empty() && self.unsaved == 0
    }

    /// When its last member left, if it ever had one and has none now.
    pub(crate) fn empty_since_ms(&self) -> Option<i64> {
        self.generation_ms.filter(|_| self.phase == Phase::Empty && self.protocol_type.is_some())
    }

    pub(crate) fn is_of_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some("consumer")
    }

    /// Those of `topics` that no member subscribes to: none, if some member's metadata does not tell.
    pub(crate) fn unsubscribed<'a>(&self, topics: impl Iterator<Item = &'a Name>) -> BTreeSet<&'a str> {
        let mut topics: BTreeSet<&str> = topics.map(|topic| &**topic).collect();
        for (_, member) in self.members.iter() {
            if topics.is_empty() {
                break;
            }
            let metadata = member.metadata(self.protocol.as_ref()).filter(|_| self.is_of_consumers());
            if metadata
                .is_none_or(|metadata| each_subscribed(metadata, |topic| _ = topics.remove(topic)).is_err())
            {
                topics.clear();
            }
        }
        topics
    }

    pub(crate) fn listing(&self) -> Listing {
        Listing {
            group: self.id.clone(),
            kind: GroupKind::Classic,
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
        }
    }

    pub(crate) fn describe(&self) -> Description {
        let protocol = self.protocol.clone().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| MemberDescription {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            metadata: member.metadata(protocol.as_ref()).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        });
        let members = members.collect();
        Description { state: self.state(), protocol_type: self.protocol_type.clone(), protocol, members }
    }

    pub(crate) fn heartbeat(&mut self, caller: &Caller, cx: &Context) -> Result<(), ErrorCode> {
        let id = self.current_member(caller)?;
        self.renew_session(id, cx);
        match self.state() {
            GroupState::PreparingRebalance => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Whether the caller may commit offsets. A commit counts as a heartbeat.
    pub(crate) fn admit_commit(
        &mut self,
        caller: &Caller,
        is_transactional: bool,
        cx: &Context,
    ) -> Result<(), ErrorCode> {
        if caller.generation.is_none() && self.phase == Phase::Empty {
            return Ok(());
        }
        let id = self.current_member(caller)?;
        if is_transactional {
            return Ok(());
        }
        // Members commit as they give up their partitions, before joining. After that they own nothing until
        // they have the new assignment.
        if matches!(self.phase, Phase::Assigning { .. }) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(id, cx);
        Ok(())
    }

    pub(crate) fn leave(&mut self, request: RequestId, leavers: &[Caller], cx: &mut Context) {
        let outcomes: Vec<_> = leavers.iter().map(|leaver| self.remove_leaver(leaver, cx)).collect();
        if outcomes.iter().any(Result::is_ok) {
            self.rebalance("a member left", cx);
        }
        self.reply_once_saved(request, Answer::Each(outcomes), cx);
    }

    fn remove_leaver(&mut self, leaver: &Caller, cx: &mut Context) -> Result<(), ErrorCode> {
        let id = match (&leaver.member_id, &leaver.instance_id) {
            // An administrator removes a static member by its instance id alone.
            (None, Some(instance)) => {
                self.members.id_of_instance(instance).ok_or(ErrorCode::UnknownMemberId)?
            }
            (Some(id), _) if self.remove_pending(id) => return Ok(()),
            (id, instance) => self.known_member(id.as_ref(), instance.as_deref())?,
        };
        self.remove(&id.clone(), cx);
        Ok(())
    }

    /// Acts on every deadline that has passed.
    pub(crate) fn expire(&mut self, cx: &mut Context) {
        let now = cx.now.instant;
        let lapsed: Vec<_> =
            self.pending.iter().filter(|(_, end)| **end <= now).map(|(id, _)| id.clone()).collect();
        for id in &lapsed {
            self.remove_pending(id);
        }

        let sync_is_over = self.sync_until.take_if(|until| *until <= now).is_some();
        let silent = self.members.ids_where(|member| {
            member.expiry().is_some_and(|end| end <= now) || (sync_is_over && member.owes_sync)
        });
        for id in &silent {
            tracing::info!(group = ?for_log(&self.id), member = ?id, "a member timed out");
            self.remove(id, cx);
        }
        if !silent.is_empty() {
            self.rebalance("a member timed out", cx);
        }
        self.advance_join(cx);
        if self.save_again.take_if(|at| *at <= now).is_some() {
            self.save_if_empty(cx);
        }

        let phase_end = match self.phase {
            Phase::Gathering { until, .. } | Phase::Joining { until } => Some(until),
            _ => None,
        };
        let sessions = self.members.iter().filter_map(|(_, member)| member.expiry());
        let own = [phase_end, self.sync_until, self.save_again].into_iter().flatten();
        self.wake = sessions.chain(self.pending.values().copied()).chain(own).min();
    }

    fn known_member<'a>(
        &self,
        id: Option<&'a Name>,
        instance_id: Option<&str>,
    ) -> Result<&'a Name, ErrorCode> {
        if let Some(instance_id) = instance_id {
            let holder = self.members.id_of_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?;
            if Some(holder) != id {
                return Err(ErrorCode::FencedInstanceId);
            }
        }
        id.filter(|id| self.members.get(id).is_some()).ok_or(ErrorCode::UnknownMemberId)
    }

    fn current_member<'a>(&self, caller: &'a Caller) -> Result<&'a Name, ErrorCode> {
        let id = self.known_member(caller.member_id.as_ref(), caller.instance_id.as_deref())?;
        if caller.generation == Some(self.generation) { Ok(id) } else { Err(ErrorCode::IllegalGeneration) }
    }

    fn is_leader(&self, id: &Name) -> bool {
        self.leader.as_ref() == Some(id)
    }

    fn remove(&mut self, id: &Name, cx: &mut Context) {
        if let Some(mut member) = self.members.remove(id) {
            refuse_parked(&mut member, ErrorCode::UnknownMemberId, cx);
        }
        if self.is_leader(id) {
            self.leader = None;
        }
    }

    fn remove_pending(&mut self, id: &str) -> bool {
        let was_pending = self.pending.remove(id).is_some();
        if was_pending {
            self.pending_bytes -= PENDING_BYTES + id.len();
        }
        was_pending
    }

    fn renew_session(&mut self, id: &str, cx: &Context) {
        if let Some(end) = self.members.renew_session(id, cx.now.instant) {
            self.wake_by(end);
        }
    }

    /// Returns the time that is `delay` from now, and sees to it that [`Self::expire`] runs by then.
    fn deadline_in(&mut self, delay: Duration, cx: &Context) -> Instant {
        let deadline = cx.now.instant + delay;
        self.wake_by(deadline);
        deadline
    }

    fn wake_by(&mut self, deadline: Instant) {
        self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
    }

    fn make_room(&self, growth: usize, cx: &Context) -> Result<(), ErrorCode> {
        if growth > 0 && self.bytes() + growth > MAX_GROUP_BYTES {
            tracing::warn!(
                group = ?for_log(&self.id),
                "a request was refused: a group's members, subscriptions and assignments may take at most \
                 {MAX_GROUP_BYTES} bytes"
            );
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if cx.budget.has_room(growth) { Ok(()) } else { Err(ErrorCode::GroupMaxSizeReached) }
    }
}

fn refuse_parked(member: &mut Member, error: ErrorCode, cx: &mut Context) {
    for request in [member.parked_join.take(), member.parked_sync.take()].into_iter().flatten() {
        cx.reply(request, Err(error));
    }
}
