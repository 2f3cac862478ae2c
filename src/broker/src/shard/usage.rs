//! What each partition and connection costs its shard.
//!
//! Timing each would cost more than a small request does. So each adds up weights for what it has done, and the
//! shard's measured time is later shared out in proportion.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_shards::{Leaning, meter, task};

use super::{Replica, Shard, ShardStats};
use crate::traffic::{Api, Flow, Histogram};

/// Roughly in nanoseconds; only their ratios matter.
pub(crate) mod weight {
    pub const APPEND: u64 = 300;
    pub const READ: u64 = 1500;
    pub const GROUP_REQUEST: u64 = 3000;
    pub const PRODUCE_REQUEST: u64 = 300;
    pub const OTHER_REQUEST: u64 = 5000;

    /// Checking bytes, and writing them in one call.
    pub const fn write(bytes: u64) -> u64 {
        2500 + bytes / 2
    }

    pub const fn codec(plain_bytes: usize) -> u64 {
        plain_bytes as u64
    }

    /// One read of a socket, or one reply sent.
    pub const fn transfer(bytes: usize) -> u64 {
        3000 + bytes as u64 / 5
    }
}

/// A replica's, since the last sample.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub weight: u64,
    /// Appends, reads that found records, and requests to its coordinator.
    pub requests: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionUsage {
    pub id: u64,
    pub weight: u64,
    pub leaning: Leaning<PartitionId>,
}

pub(crate) struct Sample {
    pub at: Instant,
    pub stats: ShardStats,
    pub flow: Flow,
    /// Of Produce, and of consumers' fetches.
    pub latencies: [Histogram; 2],
    /// The rest is since the last sample, and leaves out what was idle.
    pub longest_stall: Duration,
    pub partitions: Vec<(PartitionId, Usage)>,
    pub connections: Vec<ConnectionUsage>,
}

#[derive(Default)]
pub(super) struct State {
    /// The replicas that have any usage.
    active: RefCell<Vec<PartitionId>>,
}

impl Shard {
    /// `weight` must not be zero.
    #[inline]
    pub(super) fn charge(&self, replica: &mut Replica, weight: u64) {
        if replica.usage.weight == 0 {
            self.usage.active.borrow_mut().push(replica.id);
        }
        replica.usage.weight += weight;
    }

    #[inline]
    pub fn charge_request(&self, replica: &mut Replica, weight: u64) {
        self.charge(replica, weight);
        replica.usage.requests += 1;
    }

    /// Counts a request that needed another shard, if it did.
    #[inline]
    pub fn note_crossing(&self, crossed: bool) {
        self.counters.borrow_mut().crossed_requests += u64::from(crossed);
    }

    pub async fn sample(self: Rc<Self>) -> Sample {
        let (at, stats, mut partitions) = (Instant::now(), self.counts(), Vec::new());
        let connections = self.links.borrow().iter().filter_map(|(_, link)| link.take_usage()).collect();
        for some in self.usage.active.take().chunks(1024) {
            let take = |&id| Some((id, self.with_replica(id, |it| std::mem::take(&mut it.usage)).ok()?));
            partitions.extend(some.iter().filter_map(take).filter(|(_, usage)| usage.weight > 0));
            task::next_turn().await;
        }
        let requests = &self.ledger.borrow().requests;
        let (flow, latencies) = (requests.flow, [Api::PRODUCE, Api::FETCH].map(|api| requests.latency(api)));
        Sample {
            at,
            stats,
            flow,
            latencies,
            longest_stall: meter::take_longest_stall(),
            partitions,
            connections,
        }
    }
}
