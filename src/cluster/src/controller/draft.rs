//! A partition while the controller works on it. Every change to one that exists goes through here, which keeps
//! the epochs and the eligible replicas (KIP-966) right.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch};

use super::{Controller, Policy, Refusal};
use crate::config::{Value, topic_key};
use crate::record::Key;
use crate::{Holder, Image, Partition, PartitionEpoch, PartitionId, Topic};

/// A topic, and those of its settings that the controller obeys. They are text, so each is parsed when first needed.
pub(super) struct Rules<'a> {
    pub image: &'a Image,
    pub topic: &'a Topic,
    policy: &'a Policy,
    min_isr: OnceCell<usize>,
    unclean: OnceCell<bool>,
}

impl Rules<'_> {
    fn value(&self, name: &str) -> Option<Value> {
        let layers = self.image.setting_layers(self.policy.node_id, &self.policy.settings);
        topic_key(name)?.resolve(&self.topic.settings, &layers)
    }

    pub fn min_isr(&self) -> usize {
        let configured = || self.value("min.insync.replicas")?.integer();
        *self.min_isr.get_or_init(|| configured().unwrap_or(1).max(1) as usize)
    }

    pub fn allows_unclean(&self) -> bool {
        *self
            .unclean
            .get_or_init(|| self.value("unclean.leader.election.enable").is_some_and(|it| it.is_true()))
    }
}

pub(super) struct Draft<'a> {
    pub rules: &'a Rules<'a>,
    pub id: PartitionId,
    pub old: &'a Partition,
    /// [`Draft::finish`] raises its epochs.
    pub new: Partition,
    /// Whether the leader epoch rises even if the leader stays.
    pub new_term: bool,
}

/// Makes no copy of a list that stays as it is.
pub(super) fn retain<T: Copy>(list: &mut Arc<[T]>, keep: impl Fn(&T) -> bool) {
    if !list.iter().all(&keep) {
        *list = list.iter().copied().filter(keep).collect();
    }
}

impl<'a> Draft<'a> {
    pub fn new(rules: &'a Rules<'a>, id: PartitionId, old: &'a Partition) -> Draft<'a> {
        Draft { rules, id, old, new: old.clone(), new_term: false }
    }

    /// Moves members out of the ISR. They are eligible, unless the ISR turns out to be large enough without them.
    pub fn drop_from_isr(&mut self, goes: impl Fn(&Holder) -> bool) {
        let Partition { leader, isr, eligible, .. } = &mut self.new;
        if isr.iter().any(&goes) {
            *eligible = eligible.iter().chain(isr.iter().filter(|member| goes(member))).copied().collect();
            retain(isr, |member| !goes(member));
            leader.take_if(|leader| isr.iter().all(|member| member.broker != *leader));
        }
    }

    pub fn add_to_isr(&mut self, holder: Holder) {
        let Partition { isr, eligible, .. } = &mut self.new;
        if !isr.contains(&holder) {
            retain(eligible, |other| other.broker != holder.broker);
            *isr =
                isr.iter().copied().filter(|other| other.broker != holder.broker).chain([holder]).collect();
        }
    }

    pub fn elect(&mut self, holder: Holder) {
        self.add_to_isr(holder);
        self.new.leader = Some(holder.broker);
        self.new_term = true;
    }

    /// The first of `brokers` that is among `holders` and could lead now. Those in maintenance come last.
    pub fn first_electable(&self, brokers: &[BrokerId], holders: &[Holder]) -> Option<Holder> {
        let image = self.rules.image;
        let electable =
            brokers.iter().filter_map(|&broker| image.active(broker)).filter(|it| holders.contains(it));
        electable.min_by_key(|it| image.is_in_maintenance(it.broker))
    }

    pub fn is_changed(&self) -> bool {
        self.new_term || self.new != *self.old
    }

    /// The partition to record, given the configured minimum ISR.
    pub fn finish(self, min_isr: usize) -> Partition {
        let Draft { old, mut new, new_term, .. } = self;
        // From this size on the leader commits, and so leaves the others behind.
        if new.isr.len() >= new.min_isr(min_isr).max(1) {
            retain(&mut new.eligible, |_| false);
        }
        if new_term || new.leader != old.leader {
            new.leader_epoch = LeaderEpoch(new.leader_epoch.0.saturating_add(1));
        }
        new.partition_epoch = PartitionEpoch(old.partition_epoch.0 + 1);
        new
    }
}

/// The partition's name.
impl fmt::Display for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.rules.topic.name, self.id.index)
    }
}

impl<'a> Controller<'a> {
    pub(super) fn rules(&self, topic: &'a Topic) -> Rules<'a> {
        let (image, policy) = (&self.view.image, self.policy);
        Rules { image, topic, policy, min_isr: OnceCell::new(), unclean: OnceCell::new() }
    }

    /// Adds a draft to the plan, if it changes anything.
    pub(super) fn adopt(&mut self, draft: Draft) {
        let key = Key::Partition(draft.id);
        if draft.is_changed() && !self.plan.writes(key) {
            let min_isr = draft.rules.min_isr();
            self.plan.put(key, &draft.finish(min_isr));
        }
    }

    /// Carries out a request about one partition.
    pub(super) fn edit(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut Self, &mut Draft) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let unknown =
            |what| Refusal::new(ErrorCode::UnknownTopicOrPartition, format!("Unable to find {what}."));
        let topic =
            self.view.image.topic_by_id(id.topic).ok_or_else(|| unknown(format!("topic {}", id.topic)))?;
        let old = topic
            .partition(id.index)
            .ok_or_else(|| unknown(format!("partition {}:{}", topic.name, id.index)))?;
        if self.plan.writes(Key::Partition(id)) {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "Each partition must appear at most once."));
        }
        let rules = self.rules(topic);
        let mut draft = Draft::new(&rules, id, old);
        change(self, &mut draft).map(|()| self.adopt(draft))
    }
}
