//! A group's members under either protocol, and its change from one to the other.

use std::collections::BTreeSet;
use std::time::Instant;

use shardlog_wire::ErrorCode;

use crate::classic::ClassicGroup;
use crate::consumer::{ConsumerGroup, Key, store};
use crate::coordinator::Context;
use crate::groups::Group;
use crate::record::Record;
use crate::{Beat, Caller, Commit, GroupKind, GroupState, Join, Listing, Name, RequestId, SyncGroup, Topics};

#[derive(Debug)]
pub(crate) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

macro_rules! either {
    ($membership:expr, $group:ident => $work:expr) => {
        match $membership {
            Membership::Classic($group) => $work,
            Membership::Consumer($group) => $work,
        }
    };
}

impl Membership {
    pub fn kind(&self) -> GroupKind {
        self.as_consumer().map_or(GroupKind::Classic, |_| GroupKind::Consumer)
    }

    pub fn as_classic(&self) -> Option<&ClassicGroup> {
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub fn as_classic_mut(&mut self) -> Option<&mut ClassicGroup> {
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub fn as_consumer(&self) -> Option<&ConsumerGroup> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    pub fn as_consumer_mut(&mut self) -> Option<&mut ConsumerGroup> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    pub fn state(&self) -> GroupState {
        either!(self, group => group.state())
    }

    pub fn bytes(&self) -> usize {
        either!(self, group => group.bytes())
    }

    pub fn wake(&self) -> Option<Instant> {
        either!(self, group => group.wake())
    }

    /// Nobody is in it or about to be, and it has nothing on the way to the log.
    pub fn is_deserted(&self) -> bool {
        either!(self, group => group.is_deserted())
    }

    /// When its last member left, where that is known and starts its offsets' retention.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.as_classic()?.empty_since_ms()
    }

    pub fn is_of_consumers(&self) -> bool {
        self.as_classic().is_none_or(ClassicGroup::is_of_consumers)
    }

    /// Those of `topics` that no member subscribes to.
    pub fn unsubscribed<'a>(&self, topics: impl Iterator<Item = &'a Name>) -> BTreeSet<&'a str> {
        either!(self, group => group.unsubscribed(topics))
    }

    pub fn listing(&self) -> Listing {
        either!(self, group => group.listing())
    }

    pub fn resume(&mut self, cx: &mut Context, topics: &dyn Topics) {
        match self {
            Self::Classic(group) => group.resume(cx),
            Self::Consumer(group) => group.resume(cx, topics),
        }
    }

    pub fn sync(
        &mut self,
        request: RequestId,
        sync: SyncGroup,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.sync(request, sync, cx),
            Self::Consumer(group) => group.sync(request, &sync, cx, topics),
        }
    }

    pub fn heartbeat(
        &mut self,
        caller: &Caller,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.heartbeat(caller, cx),
            Self::Consumer(group) => group.heartbeat(caller, cx, topics),
        }
    }

    pub fn admit_commit(
        &mut self,
        commit: &Commit,
        is_transactional: bool,
        cx: &Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let Caller { member_id, instance_id, generation } = &commit.caller;
        match self {
            // Producers name the consumer only since KIP-447.
            _ if is_transactional && member_id.is_none() && instance_id.is_none() && generation.is_none() => {
                Ok(())
            }
            Self::Classic(group) => group.admit_commit(&commit.caller, is_transactional, cx),
            Self::Consumer(group) => group.admit_commit(commit, topics),
        }
    }
}

impl Group {
    pub fn join(
        &mut self,
        id: &Name,
        request: RequestId,
        join: Join,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        if self.membership.as_consumer().is_some_and(|group| group.state() == GroupState::Empty) {
            if join.member_id.is_some() {
                return Err(ErrorCode::UnknownMemberId);
            }
            self.downgrade(id, cx, topics);
        }
        let joined = match &mut self.membership {
            Membership::Classic(group) => group.join(request, join, cx),
            Membership::Consumer(group) => group.join(request, join, cx, topics),
        };
        self.downgrade_if_due(id, cx, topics);
        joined
    }

    pub fn leave(
        &mut self,
        id: &Name,
        request: RequestId,
        leavers: &[Caller],
        cx: &mut Context,
        topics: &dyn Topics,
    ) {
        either!(&mut self.membership, group => group.leave(request, leavers, cx));
        self.downgrade_if_due(id, cx, topics);
    }

    pub fn expire(&mut self, id: &Name, cx: &mut Context, topics: &dyn Topics) {
        either!(&mut self.membership, group => group.expire(cx));
        self.downgrade_if_due(id, cx, topics);
    }

    pub fn beat(
        &mut self,
        id: &Name,
        request: RequestId,
        beat: Beat,
        cx: &mut Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        if let Membership::Classic(classic) = &mut self.membership {
            if !beat.is_join() {
                return Err(ErrorCode::GroupIdNotFound);
            }
            let mut group = ConsumerGroup::succeeding(id.clone(), classic.bequest()?, cx, topics)?;
            classic.dismiss(cx);
            group.mark_unstored(std::mem::take(&mut self.leftovers));
            self.membership = Membership::Consumer(group);
        }
        let group = self.membership.as_consumer_mut().expect("it has just become one");
        let outcome = group.beat(request, beat, cx, topics);
        group.save(cx);
        self.downgrade_if_due(id, cx, topics);
        outcome
    }

    fn downgrade_if_due(&mut self, id: &Name, cx: &mut Context, topics: &dyn Topics) {
        if cx.config.may_downgrade
            && self.membership.as_consumer().is_some_and(|it| it.has_only_classic_members())
        {
            self.downgrade(id, cx, topics);
        }
    }

    /// The new record comes before the tombstones, so that a crash between them loses no member.
    fn downgrade(&mut self, id: &Name, cx: &mut Context, topics: &dyn Topics) {
        let Some(stored) = self.membership.as_consumer().map(|group| group.to_classic(topics)) else {
            return;
        };
        self.become_classic(ClassicGroup::succeeding(id.clone(), stored, cx));
        store(id, std::mem::take(&mut self.leftovers), |_| None, cx);
    }

    pub fn become_classic(&mut self, classic: ClassicGroup) {
        if let Membership::Consumer(old) =
            std::mem::replace(&mut self.membership, Membership::Classic(classic))
        {
            self.leftovers.extend(old.keys().filter(|key| *key != Key::Classic));
        }
    }

    /// The outcome of a write of [`store`].
    pub fn stored(&mut self, serial: u64, keys: Vec<Key>, result: Result<(), ErrorCode>, cx: &Context) {
        match &mut self.membership {
            Membership::Consumer(group) => group.stored(serial, keys, result, cx),
            Membership::Classic(_) if result.is_err() => {
                self.leftovers.extend(keys.into_iter().filter(|key| *key != Key::Classic))
            }
            Membership::Classic(_) => {}
        }
    }

    /// What removes all but its offsets from the log.
    pub fn tombstones(&self, id: &Name) -> Vec<Record> {
        let mut keys = self.leftovers.clone();
        match &self.membership {
            Membership::Classic(_) => keys.extend([Key::Classic]),
            Membership::Consumer(group) => keys.extend(group.keys()),
        }
        keys.into_iter().map(|key| key.record(id, None)).collect()
    }
}
