//! Which shards a topic's partitions may be on, by `shard.reserved`.

use std::collections::BTreeMap;

use shardlog_shards::ShardId;

/// The pool of the shards that are not reserved.
pub(crate) const COMMON: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum BadReservation {
    #[error("shard.reserved names shard {shard}, but the shards are 0 to {last}; choose among those")]
    NoSuchShard { shard: usize, last: usize },
    #[error("shard.reserved leaves no shard for the other topics; reserve fewer, or raise shard.count")]
    NoneLeft,
}

pub(crate) struct Pools {
    /// None is empty, and each is sorted.
    pub all: Vec<Vec<ShardId>>,
    by_topic: BTreeMap<String, usize>,
}

impl Pools {
    pub fn new(reserved: &BTreeMap<String, Vec<usize>>, shards: usize) -> Result<Self, BadReservation> {
        let taken = || reserved.values().flatten().copied();
        if let Some(shard) = taken().find(|&shard| shard >= shards) {
            return Err(BadReservation::NoSuchShard { shard, last: shards - 1 });
        }
        let pool =
            |has: &dyn Fn(usize) -> bool| Vec::from_iter((0..shards).filter(|&it| has(it)).map(ShardId::new));
        let mut all = vec![pool(&|shard| taken().all(|taken| taken != shard))];
        let mut by_topic = BTreeMap::new();
        for (topic, own) in reserved {
            let own = pool(&|shard| own.contains(&shard));
            let known = all.iter().position(|pool| *pool == own);
            by_topic.insert(topic.clone(), known.unwrap_or(all.len()));
            all.extend(known.is_none().then_some(own));
        }
        if all[COMMON].is_empty() { Err(BadReservation::NoneLeft) } else { Ok(Self { all, by_topic }) }
    }

    pub fn index_of(&self, topic: &str) -> usize {
        self.by_topic.get(topic).copied().unwrap_or(COMMON)
    }

    pub fn of(&self, topic: &str) -> &[ShardId] {
        &self.all[self.index_of(topic)]
    }

    pub fn is_reserved(&self, shard: ShardId) -> bool {
        self.all[COMMON].binary_search(&shard).is_err()
    }

    pub fn topics_reserving(&self, shard: ShardId) -> Vec<String> {
        self.by_topic.keys().filter(|topic| self.of(topic).contains(&shard)).cloned().collect()
    }
}
