//! Membership under KIP-848, in which the coordinator assigns the work, and each member catches up by itself.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and the next heartbeat computes a target
//! for everyone (`assignors`). Each member then moves to its own (`reconcile`): it first gives up what it must,
//! and gets a partition only once nobody else has it. Changes are made in memory and then written (`stored`), and no
//! member hears of one before it is committed. Members of the classic protocol can take part (`classic`).

mod assignors;
mod beat;
mod classic;
mod embedded;
mod members;
mod reconcile;
mod stored;
mod subscription;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardlog_wire::{ErrorCode, TopicId};

pub use self::assignors::Assignor;
pub use self::beat::{Beat, Beaten};
use self::members::{Member, Members, PARTITION_BYTES, Profile, Progress};
pub(crate) use self::stored::{Key, store};
pub use self::subscription::Pattern;
use self::subscription::{Resolved, Subscription};
pub use self::view::{ConsumerDescription, ConsumerMember};
use crate::config::{MAX_GROUP_BYTES, for_log};
use crate::coordinator::Context;
use crate::{Answer, Caller, Commit, GroupState, Name, RequestId, Topics};

/// Each partition takes memory here, where a classic group has only its number.
const MAX_CONSUMER_GROUP_BYTES: usize = 2 * MAX_GROUP_BYTES;

pub type Partition = (TopicId, i32);

#[derive(Debug)]
pub(crate) struct ConsumerGroup {
    id: Name,
    epoch: i32,
    /// The epoch that the members' targets are for.
    target_epoch: i32,
    members: Members,
    /// What each subscription comes to, in the topics of that version.
    resolved: BTreeMap<Arc<Subscription>, Resolved>,
    topics_version: Option<u64>,
    /// The partitions in all, and a hash of their topics, by which a reload tells whether those have changed.
    subscribed: (usize, i64),
    /// What has changed and is not on its way to the log.
    unstored: BTreeSet<Key>,
    /// The last write that is on its way.
    storing: Option<u64>,
    /// The log has refused a write, and taken none since.
    is_behind: bool,
    /// No later than its earliest deadline.
    wake: Option<Instant>,
}

impl ConsumerGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            epoch: 0,
            target_epoch: 0,
            members: Members::default(),
            resolved: BTreeMap::new(),
            topics_version: None,
            subscribed: (0, 0),
            unstored: BTreeSet::new(),
            storing: None,
            is_behind: false,
            wake: None,
        }
    }

    pub fn state(&self) -> GroupState {
        let has_arrived =
            |member: &Member| member.epoch == self.target_epoch && member.progress == Progress::Stable;
        match self.members.len() {
            0 => GroupState::Empty,
            _ if self.epoch > self.target_epoch => GroupState::Assigning,
            _ if self.members.iter().all(|(_, member)| has_arrived(member)) => GroupState::Stable,
            _ => GroupState::Reconciling,
        }
    }

    pub fn bytes(&self) -> usize {
        let resolved = self.resolved.values().map(|topics| size_of_val(&**topics)).sum::<usize>();
        self.members.bytes()
            + self.subscribed.0 * PARTITION_BYTES
            + resolved
            + self.unstored.len() * Key::BYTES
    }

    pub fn wake(&self) -> Option<Instant> {
        self.wake
    }

    pub fn is_deserted(&self) -> bool {
        self.members.len() == 0 && self.storing.is_none() && self.unstored.is_empty()
    }

    pub fn unsubscribed<'a>(&self, topics: impl Iterator<Item = &'a Name>) -> BTreeSet<&'a str> {
        let mut topics: BTreeSet<&str> = topics.map(|topic| &**topic).collect();
        for subscription in self.members.subscriptions() {
            if topics.is_empty() {
                break;
            }
            let covers = subscription.matcher();
            topics.retain(|topic| !covers(topic));
        }
        topics
    }

    /// Loading is over. Members could not heartbeat meanwhile, so none of that time counts against them.
    pub fn resume(&mut self, cx: &Context, topics: &dyn Topics) {
        let timeout = topics.timing_of(&self.id, cx.config.consumer_timing).session_timeout;
        for id in self.members.ids_where(|_| true) {
            self.renew_session(&id, timeout, cx);
            let is_revoking = self.members.get(&id).is_some_and(|it| it.progress == Progress::Revoking);
            self.set_overdue(&id, is_revoking, cx);
        }
    }

    /// For an administrator's LeaveGroup, and a classic member's own.
    pub fn leave(&mut self, request: RequestId, leavers: &[Caller], cx: &mut Context) {
        let mut remove = |leaver: &Caller| {
            let id = match (&leaver.member_id, &leaver.instance_id) {
                (None, Some(instance)) => {
                    self.members.id_of_instance(instance).ok_or(ErrorCode::UnknownMemberId)?
                }
                (id, instance) => self.members.identify(id.as_ref(), instance.as_deref())?.0,
            };
            self.remove(&id.clone());
            Ok(())
        };
        let outcomes = leavers.iter().map(&mut remove).collect();
        self.reply_once_stored(request, Answer::Each(outcomes), cx);
    }

    /// Acts on every deadline that has passed.
    pub fn expire(&mut self, cx: &mut Context) {
        for id in self.members.ids_where(|member| member.deadline() <= cx.now.instant) {
            tracing::info!(group = ?for_log(&self.id), member = ?for_log(&id), "a member timed out");
            self.remove(&id);
        }
        self.save(cx);
        self.wake = self.members.iter().map(|(_, member)| member.deadline()).min();
    }

    /// A member may commit under an earlier epoch of its own, for partitions that it has had ever since (KIP-1251).
    pub fn admit_commit(&self, commit: &Commit, topics: &dyn Topics) -> Result<(), ErrorCode> {
        let Caller { member_id, generation, .. } = &commit.caller;
        if generation.is_none() && self.members.len() == 0 {
            return Ok(());
        }
        let ((_, member), epoch) =
            (self.members.identify(member_id.as_ref(), None)?, generation.map_or(-1, |it| it.0));
        let has_had = |topic: &str, index| {
            let since = topics.id_of(topic).and_then(|id| member.assigned_since((id, index)));
            since.is_some_and(|since| (since..member.epoch).contains(&epoch))
        };
        match member.profile.classic {
            _ if epoch == member.epoch => Ok(()),
            Some(_) => Err(ErrorCode::IllegalGeneration),
            None if commit.partitions.iter().all(|it| has_had(&it.topic, it.partition)) => Ok(()),
            None => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    pub fn admit_fetch(&self, caller: &Caller) -> Result<(), ErrorCode> {
        if caller.member_id.is_none() && caller.generation.is_none() {
            return Ok(());
        }
        let (_, member) = self.members.identify(caller.member_id.as_ref(), None)?;
        match member.profile.classic {
            _ if caller.generation.is_some_and(|it| it.0 == member.epoch) => Ok(()),
            Some(_) => Err(ErrorCode::IllegalGeneration),
            None => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    fn remove(&mut self, id: &Name) {
        self.members.remove(id);
        self.unstored.extend(Key::of_member(id));
        self.raise_epoch();
    }

    /// After 2^31 changes the epoch starts again, which fences the members once.
    fn raise_epoch(&mut self) {
        if self.epoch == i32::MAX {
            (self.epoch, self.target_epoch) = (0, 0);
        }
        self.epoch += 1;
        self.unstored.insert(Key::Epoch);
    }

    /// Gives the member `id` this profile. If it is new, it takes over from `predecessor`, or else is added.
    fn enrol(
        &mut self,
        id: &Name,
        predecessor: Option<&Name>,
        profile: Profile,
        cx: &Context,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let old = self.members.get(predecessor.unwrap_or(id)).map(|member| &member.profile);
        if predecessor.is_none() && old == Some(&profile) {
            return Ok(());
        }
        if old.is_none() && self.members.len() >= cx.config.max_consumer_group_size {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let mut growth = profile.bytes(id).saturating_sub(old.map_or(0, |old| old.bytes(id)));
        let resolved = (!self.resolved.contains_key(&profile.subscription))
            .then(|| profile.subscription.resolve(topics));
        if let Some(resolved) = &resolved {
            let known: BTreeSet<_> = self.resolved.values().flat_map(|topics| topics.iter()).collect();
            let partitions: usize =
                resolved.iter().filter(|it| !known.contains(it)).map(|it| it.1 as usize).sum();
            growth += size_of_val(&**resolved) + partitions * PARTITION_BYTES;
        }
        if growth > 0 && (self.bytes() + growth > MAX_CONSUMER_GROUP_BYTES || !cx.budget.has_room(growth)) {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if old
            .is_none_or(|old| (&old.subscription, old.assignor) != (&profile.subscription, profile.assignor))
        {
            self.raise_epoch();
        }
        self.resolved.extend(resolved.map(|resolved| (profile.subscription.clone(), resolved)));

        let member = match self.members.remove(predecessor.unwrap_or(id)) {
            Some(member) if predecessor.is_none() => Member { profile, ..*member },
            Some(member) => Member { profile, epoch: 0, previous_epoch: 0, ..*member },
            None => Member::new(profile, cx.now.instant),
        };
        self.unstored.extend(predecessor.into_iter().chain([id]).flat_map(Key::of_member));
        self.members.insert(id.clone(), member.into());
        Ok(())
    }

    /// `usual` is for a member that has no timeout of its own.
    fn renew_session(&mut self, id: &str, usual: Duration, cx: &Context) {
        let Some(member) = self.members.get_mut(id) else { return };
        let end = cx.now.instant + member.profile.classic.as_ref().map_or(usual, |it| it.session_timeout);
        member.session_end = end;
        self.wake_by(end);
    }

    /// Starts the time that a member has to do its part, unless that is running, or stops it.
    fn set_overdue(&mut self, id: &str, is_awaited: bool, cx: &Context) {
        let Some(member) = self.members.get_mut(id) else { return };
        let end = member.overdue_at.unwrap_or(cx.now.instant + member.profile.rebalance_timeout);
        member.overdue_at = is_awaited.then_some(end);
        if is_awaited {
            self.wake_by(end);
        }
    }

    fn wake_by(&mut self, deadline: Instant) {
        self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
    }
}
