//! Which shard owns what.

use std::fmt;

/// A shard's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(u16);

impl ShardId {
    pub fn new(index: usize) -> Self {
        Self(u16::try_from(index).expect("at most 65,536 shards"))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The owner of each of a group's numbered members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement(Box<[ShardId]>);

impl Placement {
    /// Deals the members out in turn, starting at a shard that `seed` picks. Machines with as many
    /// shards agree on it, and a member keeps its shard when the group grows.
    pub fn dealt_to(seed: u64, member: usize, shards: usize) -> ShardId {
        ShardId::new(((seed % shards as u64) as usize + member) % shards)
    }

    #[inline]
    pub fn owner(&self, member: usize) -> Option<ShardId> {
        self.0.get(member).copied()
    }

    pub fn set(&mut self, member: usize, owner: ShardId) {
        self.0[member] = owner;
    }
}

impl FromIterator<ShardId> for Placement {
    fn from_iter<I: IntoIterator<Item = ShardId>>(owners: I) -> Self {
        Self(owners.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_dealt_out_in_turn() {
        let dealt = (0..6).map(|member| Placement::dealt_to(u64::MAX, member, 4).index());
        assert!(dealt.eq([3, 0, 1, 2, 3, 0]));
    }
}
