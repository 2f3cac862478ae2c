//! A KIP-848 group's members, with the totals that keep a heartbeat from costing a pass over all of them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardlog_wire::ErrorCode;

use super::subscription::Subscription;
use super::{Assignor, Partition};
use crate::classic::protocol_bytes;
use crate::{Name, Protocol};

/// What a member costs beyond its texts: mostly the first nodes of its maps.
const MEMBER_BYTES: usize = 2048;
/// What a partition costs: in a target, in an assignment, and in the count of owners.
pub(super) const PARTITION_BYTES: usize = 160;
/// The epoch of a static member that has left, and may come back.
pub(super) const AWAY: i32 = -2;

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub instance_id: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout: Duration,
    pub subscription: Arc<Subscription>,
    pub assignor: Option<Assignor>,
    /// Set if it speaks the classic protocol.
    pub classic: Option<Classic>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Classic {
    pub session_timeout: Duration,
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub fn bytes(&self, id: &str) -> usize {
        let texts = self.instance_id.iter().chain(&self.rack).chain([&self.client_id, &self.client_host]);
        let protocols = self.classic.as_ref().map_or(0, |classic| protocol_bytes(&classic.protocols));
        MEMBER_BYTES
            + id.len()
            + texts.map(|it| it.len()).sum::<usize>()
            + self.subscription.bytes()
            + protocols
    }
}

/// The numbers are the stored ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// It has all of the target of its epoch.
    Stable = 0,
    /// It keeps its epoch until it has given up what it must.
    Revoking = 1,
    /// Others still have some of its target.
    Waiting = 2,
}

/// Partitions, each with the epoch in which the member got it.
pub(super) type Holdings = BTreeMap<Partition, i32>;

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub profile: Profile,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    pub revoking: Holdings,
    pub target: BTreeSet<Partition>,
    pub session_end: Instant,
    /// When it has taken too long to give up partitions or, if it is classic, to join or sync.
    pub overdue_at: Option<Instant>,
}

impl Member {
    pub fn new(profile: Profile, now: Instant) -> Self {
        let (assigned, revoking, target) = Default::default();
        Self {
            profile,
            epoch: 0,
            previous_epoch: -1,
            progress: Progress::Stable,
            assigned,
            revoking,
            target,
            session_end: now,
            overdue_at: None,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.overdue_at.map_or(self.session_end, |at| at.min(self.session_end))
    }

    pub fn assigned_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Box<Member>>,
    by_instance: BTreeMap<Name, Name>,
    /// How many members have each. For a partition that is one, except while a log is replayed.
    owners: BTreeMap<Partition, usize>,
    subscriptions: BTreeMap<Arc<Subscription>, usize>,
    classic: usize,
    bytes: usize,
}

fn count_out<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn classic(&self) -> usize {
        self.classic
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub fn id_of_instance(&self, instance_id: &str) -> Option<&Name> {
        self.by_instance.get(instance_id)
    }

    /// The member that a request claims to come from.
    pub fn identify(
        &self,
        id: Option<&Name>,
        instance_id: Option<&str>,
    ) -> Result<(&Name, &Member), ErrorCode> {
        if let Some(instance_id) = instance_id
            && Some(self.id_of_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?) != id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        let (id, member) =
            id.and_then(|id| self.by_id.get_key_value(id)).ok_or(ErrorCode::UnknownMemberId)?;
        Ok((id, member))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.by_id.iter().map(|(id, member)| (id, member.as_ref()))
    }

    pub fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }

    /// Each once.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.subscriptions.keys()
    }

    pub fn is_free(&self, partition: Partition) -> bool {
        !self.owners.contains_key(&partition)
    }

    /// There must be no member with this id.
    pub fn insert(&mut self, id: Name, mut member: Box<Member>) {
        let profile = &mut member.profile;
        self.by_instance.extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
        let count = self.subscriptions.entry(profile.subscription.clone());
        // Equal subscriptions share their memory, and so compare at once.
        profile.subscription = count.key().clone();
        *count.or_default() += 1;
        self.classic += usize::from(profile.classic.is_some());
        self.bytes += profile.bytes(&id);
        member.held().for_each(|partition| *self.owners.entry(partition).or_default() += 1);
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Box<Member>> {
        let member = self.by_id.remove(id)?;
        let profile = &member.profile;
        // In a replay, its successor may have come first.
        if let Some(instance) = &profile.instance_id
            && self.id_of_instance(instance).is_some_and(|holder| **holder == *id)
        {
            self.by_instance.remove(instance);
        }
        count_out(&mut self.subscriptions, profile.subscription.clone());
        self.classic -= usize::from(profile.classic.is_some());
        self.bytes -= profile.bytes(id);
        member.held().for_each(|partition| count_out(&mut self.owners, partition));
        Some(member)
    }

    /// Changes a member and keeps the totals right. Meanwhile it does not count as an owner.
    pub fn update<R>(&mut self, id: &Name, change: impl FnOnce(&mut Member, &Self) -> R) -> Option<R> {
        let mut member = self.remove(id)?;
        let result = change(&mut member, self);
        self.insert(id.clone(), member);
        Some(result)
    }

    /// For changing what no total depends on: its deadlines and its target.
    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }
}
