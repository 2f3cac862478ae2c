//! How far some moves have got, by the sizes of their logs.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_client::blocking::Admin;
use shardlog_client::{BrokerId, TopicPartition};

use crate::{Moves, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub partitions: usize,
    pub partitions_done: usize,
    /// What has to be copied, which grows while producers write.
    pub bytes: u64,
    pub bytes_done: u64,
    /// The brokers that are to hold a partition that is still moving, and are down.
    pub awaited: BTreeSet<BrokerId>,
}

/// Measures moves. It remembers each partition's size, since the logs that it came from are deleted.
#[derive(Debug, Default)]
pub(crate) struct Gauge {
    sizes: BTreeMap<TopicPartition, u64>,
}

impl Gauge {
    /// The size of one replica, when it was last measured.
    pub fn size(&self, partition: &TopicPartition) -> u64 {
        self.sizes.get(partition).copied().unwrap_or(0)
    }

    pub fn measure(
        &mut self,
        admin: &Admin,
        moves: &Moves,
        is_pending: impl Fn(&TopicPartition) -> bool,
    ) -> Result<Progress> {
        let pending = || moves.iter().filter(|(name, _)| is_pending(name)).map(|(_, change)| change);
        let brokers = admin.describe_cluster()?.brokers;
        let up: BTreeSet<_> =
            brokers.iter().filter(|broker| !broker.is_fenced).map(|broker| broker.id).collect();
        let involved: BTreeSet<_> =
            pending().flat_map(|change| change.from.iter().chain(&change.to)).copied().collect();
        // A broker that does not answer costs only precision.
        let logs: BTreeMap<_, _> =
            up.intersection(&involved).map(|&id| (id, admin.replica_sizes(id).unwrap_or_default())).collect();

        let awaited =
            pending().flat_map(|change| &change.to).filter(|id| !up.contains(id)).copied().collect();
        let mut progress = Progress { partitions: moves.len(), awaited, ..Progress::default() };
        for (name, change) in moves {
            let held = |id: &BrokerId| logs.get(id).and_then(|sizes| sizes.get(name)).copied();
            if let Some(size) = change.from.iter().filter_map(held).max() {
                self.sizes.insert(name.clone(), size);
            }
            let (size, is_done) = (self.size(name), !is_pending(name));
            progress.partitions_done += usize::from(is_done);
            for id in change.reassignment().adding {
                progress.bytes += size;
                progress.bytes_done += if is_done { size } else { held(&id).unwrap_or(0).min(size) };
            }
        }
        Ok(progress)
    }
}
