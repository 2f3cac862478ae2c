//! What the replicas of partitions without a leader have reported of their logs.

use std::collections::BTreeMap;

use shardlog_wire::BrokerId;

use super::isr::is_current;
use crate::{Holder, Image, LogEnd, Partition, PartitionId, Standing};

/// Needs no storing: replicas report again until there is a leader.
#[derive(Debug, Default)]
pub(crate) struct LogEnds {
    reports: BTreeMap<(PartitionId, BrokerId), (Holder, LogEnd)>,
    /// How many were left after those of no more use were last dropped.
    kept: usize,
}

fn is_wanted(partition: &Partition, broker: BrokerId, end: &LogEnd) -> bool {
    partition.leader.is_none()
        && partition.leader_epoch == end.leader_epoch
        && partition.replicas.contains(&broker)
}

impl LogEnds {
    /// Keeps those that the image has a use for.
    pub fn record(&mut self, image: &Image, from: Standing, ends: Vec<LogEnd>) {
        if !is_current(image, from) {
            return;
        }
        let wanted = |broker, end: &LogEnd| {
            image.partition(end.partition).is_some_and(|it| is_wanted(it, broker, end))
        };
        let holder = Holder { broker: from.broker, generation: from.generation };
        for end in ends.into_iter().filter(|end| wanted(from.broker, end)) {
            self.reports.insert((end.partition, from.broker), (holder, end));
        }
        if self.reports.len() > 2 * self.kept {
            self.reports.retain(|&(_, broker), (_, end)| wanted(broker, end));
            self.kept = self.reports.len();
        }
    }

    /// What a replica holds, if it has said so in this epoch and cannot have lost any of it since.
    pub(super) fn of(&self, image: &Image, id: PartitionId, broker: BrokerId) -> Option<&LogEnd> {
        let (holder, end) = self.reports.get(&(id, broker))?;
        let is_unchanged = image.brokers.get(&broker)?.generation == holder.generation;
        (is_unchanged && is_wanted(image.partition(id)?, broker, end)).then_some(end)
    }
}
