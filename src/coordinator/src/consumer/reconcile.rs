//! Working out the members' targets, and moving one member towards its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::assignors::Seat;
use super::members::Progress;
use super::{Assignor, ConsumerGroup, Key, Partition};
use crate::coordinator::Context;
use crate::{Config, Name, Topics};

impl ConsumerGroup {
    /// Brings the targets up to date with the members and the topics.
    pub(super) fn retarget(&mut self, cx: &Context, topics: &dyn Topics) {
        if self.topics_version.replace(topics.version()) != Some(topics.version()) {
            self.resolved.clear();
        } else if self.epoch == self.target_epoch {
            return;
        }
        let mut known = std::mem::take(&mut self.resolved);
        for subscription in self.members.subscriptions() {
            let resolved = known.remove(subscription).unwrap_or_else(|| subscription.resolve(topics));
            self.resolved.insert(subscription.clone(), resolved);
        }
        let all: BTreeSet<_> = self.resolved.values().flat_map(|topics| topics.iter().copied()).collect();
        let subscribed = (all.iter().map(|&(_, count)| count as usize).sum(), hash(&all));
        if std::mem::replace(&mut self.subscribed, subscribed).1 != subscribed.1 {
            self.unstored.insert(Key::Epoch);
            if self.epoch == self.target_epoch {
                self.raise_epoch();
            }
        }
        if self.epoch > self.target_epoch {
            self.assign(&cx.config);
        }
    }

    /// The one that most members ask for.
    pub(super) fn assignor(&self, config: &Config) -> Assignor {
        let votes =
            |assignor| self.members.iter().filter(|(_, it)| it.profile.assignor == Some(assignor)).count();
        let chosen = config.assignors.iter().rev().max_by_key(|&&assignor| votes(assignor));
        *chosen.expect("there is an assignor")
    }

    fn assign(&mut self, config: &Config) {
        let classes: BTreeMap<_, _> = self.members.subscriptions().map(Arc::as_ptr).zip(0..).collect();
        let subscriptions: Vec<_> = self.resolved.values().map(|topics| &**topics).collect();
        let mut members: Vec<_> = self.members.iter().collect();
        // A static member keeps its place in the order when its id changes.
        members.sort_by_key(|&(_, it)| (it.profile.instance_id.is_none(), &it.profile.instance_id));
        let seats: Vec<_> = members
            .iter()
            .map(|(_, it)| Seat {
                subscription: classes[&Arc::as_ptr(&it.profile.subscription)],
                had: &it.target,
            })
            .collect();
        let mut changed = Vec::new();
        for ((id, member), mut target) in
            members.iter().zip(self.assignor(config).assign(&subscriptions, &seats))
        {
            target.sort_unstable();
            if !member.target.iter().eq(&target) {
                changed.push(((*id).clone(), target));
            }
        }
        for (id, target) in changed {
            self.members.get_mut(&id).expect("it was just seen").target = target.into_iter().collect();
            self.unstored.insert(Key::Target(id));
        }
        self.target_epoch = self.epoch;
        self.unstored.insert(Key::TargetEpoch);
    }

    /// Takes a member's next step. `owned` is what it says it has, if it says. Returns whether its assignment changed.
    pub(super) fn reconcile(&mut self, id: &Name, owned: Option<&BTreeSet<Partition>>) -> bool {
        let target_epoch = self.target_epoch;
        let may_own = |partition: &Partition| owned.is_none_or(|owned| owned.contains(partition));
        let is_due = self.members.get(id).is_some_and(|member| match member.progress {
            Progress::Revoking => !member.revoking.keys().any(may_own),
            _ if member.epoch != target_epoch => true,
            Progress::Stable => false,
            Progress::Waiting => member.target.iter().any(|&partition| self.members.is_free(partition)),
        });
        if !is_due {
            return false;
        }
        self.unstored.insert(Key::Assignment(id.clone()));
        let changed = self.members.update(id, |member, others| {
            let lost = member.assigned.extract_if(.., |partition, _| !member.target.contains(partition));
            (member.revoking, member.overdue_at) = (lost.collect(), None);
            if member.revoking.keys().any(may_own) {
                member.progress = Progress::Revoking;
                return true;
            }
            let (has_lost, kept) = (!std::mem::take(&mut member.revoking).is_empty(), member.assigned.len());
            for &partition in member.target.iter().filter(|&&partition| others.is_free(partition)) {
                member.assigned.entry(partition).or_insert(target_epoch);
            }
            let has_all = member.assigned.len() == member.target.len();
            member.progress = if has_all { Progress::Stable } else { Progress::Waiting };
            if member.epoch != target_epoch {
                (member.previous_epoch, member.epoch) = (member.epoch, target_epoch);
            }
            has_lost || member.assigned.len() > kept
        });
        changed == Some(true)
    }
}

/// It is stored, so it must stay the same from release to release; another would cost each group one assignment.
fn hash(topics: &BTreeSet<(shardlog_wire::TopicId, i32)>) -> i64 {
    let words = topics.iter().flat_map(|&(id, count)| {
        let (high, low) = id.0.as_u64_pair();
        [high, low, count as u64]
    });
    words.fold(0u64, |hash, word| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)) as i64
}
