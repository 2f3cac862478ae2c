//! The table of groups. Every change to a group goes through it, which keeps the memory charged to the budget and
//! the index of deadlines right.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use shardlog_wire::ErrorCode;

use crate::budget::Charge;
use crate::classic::ClassicGroup;
use crate::consumer::Key;
use crate::membership::Membership;
use crate::offsets::Offsets;
use crate::record::Record;
use crate::{Budget, Name};

/// What a group costs beyond its id, members and offsets: mostly the first nodes of its maps.
const GROUP_BYTES: usize = 2048;

/// A group that only stores offsets has an empty membership without a protocol type.
#[derive(Debug)]
pub(crate) struct Group {
    pub membership: Membership,
    /// What the log may still hold of the KIP-848 group that it was.
    pub leftovers: BTreeSet<Key>,
    pub offsets: Offsets,
    /// Its tombstone is on the way to the log. Until the outcome is known, nobody joins it and its deadlines wait,
    /// so that no record of it can follow the tombstone.
    pub deleting: bool,
    charge: Charge,
    /// Its entry in [`Groups::deadlines`].
    indexed: Option<Instant>,
}

/// What a new group of this id is charged.
pub(crate) fn empty_group_bytes(id: &str) -> usize {
    GROUP_BYTES + id.len()
}

#[derive(Debug, Default)]
pub(crate) struct Groups {
    by_id: BTreeMap<Name, Box<Group>>,
    deadlines: BTreeSet<(Instant, Name)>,
}

impl Groups {
    pub(crate) fn get(&self, id: &str) -> Option<&Group> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// In order of id, beginning with `first`.
    pub(crate) fn starting_at(&self, first: &str) -> impl Iterator<Item = (&Name, &Group)> {
        let range = (Bound::Included(first), Bound::Unbounded);
        self.by_id.range::<str, _>(range).map(|(id, group)| (id, group.as_ref()))
    }

    pub(crate) fn next_deadline(&self) -> Option<&(Instant, Name)> {
        self.deadlines.first()
    }

    /// For a request, where [`Self::create_if_absent`] is for what the log already holds.
    pub(crate) fn create_if_room(&mut self, id: &Name, budget: &Budget) -> Result<(), ErrorCode> {
        let has_room = budget.has_room(empty_group_bytes(id));
        has_room.then(|| self.create_if_absent(id, budget)).ok_or(ErrorCode::GroupMaxSizeReached)
    }

    pub(crate) fn create_if_absent(&mut self, id: &Name, budget: &Budget) {
        if !self.by_id.contains_key(id) {
            let group = Group {
                membership: Membership::Classic(ClassicGroup::new(id.clone())),
                leftovers: BTreeSet::new(),
                offsets: Offsets::default(),
                deleting: false,
                charge: budget.charge(empty_group_bytes(id)),
                indexed: None,
            };
            self.by_id.insert(id.clone(), Box::new(group));
        }
    }

    /// `None` if there is no such group.
    pub(crate) fn update<R>(&mut self, id: &Name, change: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let group = self.by_id.get_mut(id)?;
        let result = change(group);
        let leftovers = group.leftovers.len() * Key::BYTES;
        group
            .charge
            .set(empty_group_bytes(id) + group.membership.bytes() + group.offsets.bytes() + leftovers);
        let deadline = group.membership.wake().filter(|_| !group.deleting);
        if deadline != group.indexed {
            if let Some(old) = std::mem::replace(&mut group.indexed, deadline) {
                self.deadlines.remove(&(old, id.clone()));
            }
            self.deadlines.extend(deadline.map(|deadline| (deadline, id.clone())));
        }
        Some(result)
    }

    /// Applies a committed record, live or in replay, if it is an offset's. Live, a membership is already where
    /// its records say, or beyond.
    pub(crate) fn apply(&mut self, record: Record, budget: &Budget) {
        match record {
            Record::Offset { group, topic, partition, value: Some(offset) } => {
                self.create_if_absent(&group, budget);
                self.update(&group, |group| group.offsets.insert(topic, partition, offset));
            }
            Record::Offset { group, topic, partition, value: None } => {
                self.update(&group, |group| group.offsets.remove(&topic, partition));
            }
            Record::Group { .. } | Record::Consumer { .. } => {}
        }
    }

    pub(crate) fn remove(&mut self, id: &Name) {
        if let Some(deadline) = self.by_id.remove(id).and_then(|removed| removed.indexed) {
            self.deadlines.remove(&(deadline, id.clone()));
        }
    }
}
