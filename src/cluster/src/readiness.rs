//! Whether a broker has caught up.

use shardlog_wire::BrokerId;

use crate::{Image, Partition};

impl Image {
    /// How many of a broker's replicas have yet to get into their ISR.
    pub fn replicas_behind(&self, broker: BrokerId) -> usize {
        let partitions = self.topics().flat_map(|topic| &topic.partitions);
        partitions.filter(|partition| self.is_behind(broker, partition)).count()
    }

    fn is_behind(&self, broker: BrokerId, partition: &Partition) -> bool {
        // A replica that a reassignment adds or removes is not one that the partition counts on.
        if !partition.origin().contains(&broker) || !partition.target().contains(&broker) {
            return false;
        }
        // An entry from before a crash stays until the controller has seen the restart.
        let is_own = |holder: &crate::Holder| holder.broker == broker && !self.is_stale(holder);
        match partition.leader {
            Some(_) => !partition.isr.iter().any(is_own),
            // One that waits for a broker that is down has nothing to catch up with. If it counted, brokers that
            // are started in turn would wait for each other, and one lost partition could make all of them unready.
            None => {
                partition.holders().any(is_own)
                    || partition.replicas.iter().all(|id| self.brokers.contains_key(id))
            }
        }
    }
}
