//! Where a connection's work goes.

use std::time::{Duration, Instant};

use crate::ShardId;

/// A verdict needs this much time and work behind it, so that a short burst moves nothing.
const WINDOW: Duration = Duration::from_millis(250);
const WINDOW_OPERATIONS: u32 = 32;
/// What an operation costs besides its bytes, in bytes.
const OPERATION_COST: u64 = 1024;

/// Tallies a connection's work by shard, and looks for one member, named by a `K`, that has most of it.
#[derive(Debug)]
pub struct Affinity<K> {
    cost: Box<[u64]>,
    /// Boyer and Moore's majority vote: the member in front, and its lead over all others together.
    favourite: Option<K>,
    lead: u64,
    operations: u32,
    since: Instant,
}

/// What one window showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaning<K> {
    /// The shard that had over two thirds of it. A bare majority would send a connection with evenly spread
    /// work back and forth.
    pub shard: Option<ShardId>,
    /// The member that had most of it, if any clearly did.
    pub member: Option<K>,
    /// Whether most of it went to the shards that the caller marked.
    pub is_marked: bool,
}

impl<K> Default for Leaning<K> {
    fn default() -> Self {
        Self { shard: None, member: None, is_marked: false }
    }
}

impl<K: Copy + PartialEq> Affinity<K> {
    pub fn new(shards: usize, now: Instant) -> Self {
        Self { cost: vec![0; shards].into(), favourite: None, lead: 0, operations: 0, since: now }
    }

    #[inline]
    pub fn record(&mut self, member: K, shard: ShardId, bytes: usize) {
        let cost = OPERATION_COST + bytes as u64;
        self.cost[shard.index()] += cost;
        self.operations = self.operations.saturating_add(1);
        if self.favourite == Some(member) {
            self.lead += cost;
        } else {
            if cost > self.lead {
                self.favourite = Some(member);
            }
            self.lead = self.lead.abs_diff(cost);
        }
    }

    /// `None` until a window ends.
    #[inline]
    pub fn verdict(&mut self, now: Instant, is_marked: impl Fn(ShardId) -> bool) -> Option<Leaning<K>> {
        if self.operations < WINDOW_OPERATIONS || now - self.since < WINDOW {
            return None;
        }
        let total: u64 = self.cost.iter().sum();
        let marked = self.cost.iter().enumerate().filter(|&(shard, _)| is_marked(ShardId::new(shard)));
        let leaning = Leaning {
            shard: self.cost.iter().position(|&cost| cost * 3 > total * 2).map(ShardId::new),
            member: self.favourite.filter(|_| self.lead * 2 > total),
            is_marked: marked.map(|(_, cost)| cost).sum::<u64>() * 2 > total,
        };
        self.cost.fill(0);
        (self.lead, self.operations, self.since) = (0, 0, now);
        Some(leaning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_clear_majority_counts() {
        let (began, second) = (Instant::now(), ShardId::new(1));
        let mut affinity = Affinity::new(2, began);
        (0..100).for_each(|i| affinity.record(i < 60, ShardId::new(usize::from(i < 60)), 100));
        assert_eq!(affinity.verdict(began + WINDOW, |shard| shard != second), Some(Leaning::default()));

        (0..100).for_each(|i| affinity.record(i < 80, ShardId::new(usize::from(i < 80)), 100));
        assert_eq!(affinity.verdict(began + WINDOW, |_| false), None, "the new window has only begun");
        assert_eq!(
            affinity.verdict(began + WINDOW * 2, |shard| shard == second),
            Some(Leaning { shard: Some(second), member: Some(true), is_marked: true })
        );
    }
}
