//! Which shard a connection should be on: beside its work, unless the balancer has put it elsewhere.

use std::time::Instant;

use shardlog_cluster::PartitionId;
use shardlog_shards::{Affinity, Leaning, ShardId};

use crate::shard::{Link, Shard};

pub(super) struct Seat {
    pub affinity: Affinity<PartitionId>,
    /// The connection's name to the balancer.
    id: u64,
    leaning: Leaning<PartitionId>,
    /// The balancer keeps it from this shard, for as long as that has its work.
    kept_from: Option<ShardId>,
}

impl Seat {
    pub fn new(shards: usize) -> Self {
        let affinity = Affinity::new(shards, Instant::now());
        Self { affinity, id: fastrand::u64(..), leaning: Leaning::default(), kept_from: None }
    }

    /// Lets the shard's samples show the connection.
    pub fn show(&self, link: &Link) {
        link.connection.set(Some((self.id, self.leaning)));
    }

    /// The other shard to go to now, if any.
    #[inline]
    pub fn next(&mut self, shard: &Shard, link: &Link, now: Instant) -> Option<ShardId> {
        let (resources, here) = (&shard.resources, shard.id());
        let to = if let Some(to) = link.ordered_to.take() {
            self.kept_from = self.leaning.shard.filter(|&home| home != to);
            to
        } else {
            self.leaning = self.affinity.verdict(now, |shard| resources.pools.is_reserved(shard))?;
            self.show(link);
            self.kept_from = self.kept_from.filter(|&home| Some(home) == self.leaning.shard);
            match self.leaning.shard {
                Some(home) if self.kept_from.is_none() => home,
                None if !self.leaning.is_marked && resources.pools.is_reserved(here) => {
                    resources.emptiest_shard()
                }
                _ => here,
            }
        };
        (to != here).then_some(to)
    }
}
