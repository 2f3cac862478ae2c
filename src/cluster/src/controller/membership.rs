//! Brokers joining, and the leaders that follow from it.

use shardlog_wire::{BrokerId, LeaderEpoch};

use super::Controller;
use super::plan::Write;
use crate::record::{Key, Registration};
use crate::store::Lease;
use crate::{Partition, PartitionEpoch};

impl Controller<'_> {
    /// Registers this broker and makes it the controller, of a cluster named `new_cluster_id` if there is
    /// none yet. The plan's guards make it fail if there is a controller by then.
    pub fn take_office(&mut self, registration: &Registration, lease: Lease, new_cluster_id: &str) {
        let me = self.policy.node_id;
        let is_new = self.view.image.cluster_id.is_empty();
        let writes = [
            Write::put(Key::Broker(me), registration, Some(lease)),
            Write::put(Key::Controller, &me, Some(lease)),
        ];
        self.plan.together(
            writes.into_iter().chain(is_new.then(|| Write::put(Key::Cluster, &new_cluster_id, None))),
        );
    }

    /// Drops the partitions of creations that an earlier controller did not finish.
    pub fn drop_unfinished(&mut self) {
        self.view.staged.keys().for_each(|&id| self.plan.delete(Key::Partition(id)));
    }

    /// Elects leaders after `joined` has registered. What it led before gets a new epoch even if it leads
    /// again: it may have lost the tail of its log, and whoever read that tail must be able to tell.
    pub fn elect_after_join(&mut self, joined: BrokerId) {
        let image = &self.view.image;
        let is_live = |broker: &BrokerId| image.brokers.contains_key(broker);
        for (id, old) in image.topics().flat_map(|topic| topic.partitions_with_ids()) {
            if old.leader.is_some_and(|leader| leader != joined && is_live(&leader)) {
                continue;
            }
            let leader = old
                .replicas
                .iter()
                .copied()
                .find(|replica| old.isr_brokers().any(|it| it == replica) && is_live(replica));
            if leader.or(old.leader).is_some() {
                let leader_epoch = LeaderEpoch(old.leader_epoch.0 + 1);
                let partition_epoch = PartitionEpoch(old.partition_epoch.0 + 1);
                self.plan.put(
                    Key::Partition(id),
                    &Partition { leader, leader_epoch, partition_epoch, ..old.clone() },
                );
            }
        }
    }
}
