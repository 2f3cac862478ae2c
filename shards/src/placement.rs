//! Which shard owns what, and which shard a connection belongs on.

use std::fmt;
use std::time::{Duration, Instant};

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
    pub fn spread(seed: u64, members: usize, shards: usize) -> Self {
        Self((0..members).map(|member| Self::dealt_to(seed, member, shards)).collect())
    }

    /// Where [`spread`](Self::spread) puts one member.
    pub fn dealt_to(seed: u64, member: usize, shards: usize) -> ShardId {
        ShardId::new(((seed % shards as u64) as usize + member) % shards)
    }

    #[inline]
    pub fn owner(&self, member: usize) -> Option<ShardId> {
        self.0.get(member).copied()
    }
}

/// A verdict needs this much time and work behind it, so that a short burst moves nothing.
const WINDOW: Duration = Duration::from_millis(250);
const WINDOW_OPERATIONS: u32 = 32;
/// What an operation costs besides its bytes, in bytes.
const OPERATION_COST: u64 = 1024;

/// Tallies which shards a connection's work goes to.
#[derive(Debug)]
pub struct Affinity {
    cost: Box<[u64]>,
    operations: u32,
    since: Instant,
}

impl Affinity {
    pub fn new(shards: usize, now: Instant) -> Self {
        Self { cost: vec![0; shards].into(), operations: 0, since: now }
    }

    #[inline]
    pub fn record(&mut self, shard: ShardId, bytes: usize) {
        self.cost[shard.index()] += OPERATION_COST + bytes as u64;
        self.operations = self.operations.saturating_add(1);
    }

    /// At the end of a window, the shard that had over two thirds of it. A bare majority would
    /// send a connection with evenly spread work back and forth.
    #[inline]
    pub fn verdict(&mut self, now: Instant) -> Option<ShardId> {
        if self.operations < WINDOW_OPERATIONS || now - self.since < WINDOW {
            return None;
        }
        let total: u64 = self.cost.iter().sum();
        let favourite = self.cost.iter().position(|&cost| cost * 3 > total * 2);
        self.cost.fill(0);
        (self.operations, self.since) = (0, now);
        favourite.map(ShardId::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_spread_evenly_and_stay_put_when_more_come() {
        let (few, many) = (Placement::spread(u64::MAX, 10, 4), Placement::spread(u64::MAX, 100, 4));
        for shard in (0..4).map(ShardId::new) {
            assert_eq!((0..100).filter(|&member| many.owner(member) == Some(shard)).count(), 25);
        }
        assert!((0..10).all(|member| few.owner(member) == many.owner(member)));
        assert_eq!(few.owner(10), None);
    }

    #[test]
    fn only_a_lasting_clear_majority_moves_a_connection() {
        let began = Instant::now();
        let mut affinity = Affinity::new(2, began);
        (0..100).for_each(|i| affinity.record(ShardId::new(usize::from(i < 60)), 100));
        assert_eq!(affinity.verdict(began + WINDOW), None);

        (0..100).for_each(|i| affinity.record(ShardId::new(usize::from(i < 80)), 100));
        assert_eq!(affinity.verdict(began + WINDOW), None, "the new window has only begun");
        assert_eq!(affinity.verdict(began + WINDOW * 2), Some(ShardId::new(1)));
    }
}
