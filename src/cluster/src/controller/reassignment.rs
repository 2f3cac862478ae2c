//! Moving a partition's replicas (KIP-455). The new ones are added at once, and the old ones removed once the new
//! are in sync.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardlog_wire::BrokerId;
use shardlog_wire::ErrorCode::{
    InvalidReplicaAssignment, InvalidReplicationFactor, NoReassignmentInProgress,
};

use super::draft::{Draft, retain};
use super::{Controller, Refusal};
use crate::{Partition, PartitionId, Reassignment};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub partition: PartitionId,
    /// `None` cancels the reassignment under way.
    pub to: Option<Vec<BrokerId>>,
}

impl Draft<'_> {
    /// Starts a reassignment, or gives the one under way another target.
    fn head_for(&mut self, to: Vec<BrokerId>) {
        let new = &mut self.new;
        let from = new.origin().to_vec();
        new.replicas =
            to.iter().chain(new.replicas.iter().filter(|old| !to.contains(old))).copied().collect();
        retain(&mut new.former, |broker| !to.contains(broker));
        new.reassignment = Some(Arc::new(Reassignment { from, to }));
        self.try_completing();
    }

    /// Whether the target alone holds the committed records as safely as the partition must.
    fn can_complete(&self, Reassignment { from, to }: &Reassignment) -> bool {
        let new = &self.new;
        let in_sync = |broker: &BrokerId| self.first_electable(&[*broker], &new.isr).is_some();
        if !to.iter().all(|broker| from.contains(broker) || in_sync(broker)) {
            return false;
        }
        if new.holders().all(|holder| to.contains(&holder.broker)) {
            // Without a leader, the log that would go may yet turn out to be the best.
            return new.leader.is_some() || new.replicas.len() == to.len() || to == from;
        }
        let before = new.isr_brokers().filter(|broker| from.contains(broker)).count();
        let needed = before.max(self.rules.min_isr()).min(to.len());
        new.leader.is_some() && to.iter().filter(|broker| in_sync(broker)).count() >= needed
    }

    pub fn try_completing(&mut self) {
        let Some(change) = self.new.reassignment.clone().filter(|change| self.can_complete(change)) else {
            return;
        };
        let to = &change.to;
        if self.new.leader.is_some_and(|leader| !to.contains(&leader)) {
            let Some(successor) = self.first_electable(to, &self.new.isr) else { return };
            self.elect(successor);
        }
        // Fences those that go: should one come back, nothing that it fetched before may count.
        self.new_term |= self.new.removing().next().is_some();
        self.new.former = self.new.former.iter().chain(self.new.removing()).copied().collect();
        let Partition { replicas, isr, eligible, reassignment, .. } = &mut self.new;
        retain(isr, |holder| to.contains(&holder.broker));
        retain(eligible, |holder| to.contains(&holder.broker));
        (*replicas, *reassignment) = (to[..].into(), None);
    }

    /// Heads back. That completes at once, unless the added replicas have become needed.
    fn cancel(&mut self) -> Result<(), Refusal> {
        let Some(change) = self.new.reassignment.clone() else {
            return Err(Refusal::new(NoReassignmentInProgress, "No partition reassignment is in progress."));
        };
        if !self.new.holders().any(|holder| change.from.contains(&holder.broker))
            && !self.rules.allows_unclean()
        {
            let why = format!(
                "Unable to revert partition assignment for {}:{} because it would require an unclean leader election.",
                self.rules.topic.name, self.id.index
            );
            return Err(Refusal::new(InvalidReplicaAssignment, why));
        }
        self.head_for(change.from.clone());
        Ok(())
    }
}

impl Controller<'_> {
    pub fn reassign(&mut self, moves: &[Move], may_change_factor: bool) -> Vec<Result<(), Refusal>> {
        let start = |controller: &mut Self, draft: &mut Draft, to: &[BrokerId]| {
            controller.check_replicas(to, to.len())?;
            let factor = draft.new.target().len();
            if to.len() != factor && !may_change_factor {
                let why = format!("The replication factor is changed from {factor} to {}", to.len());
                return Err(Refusal::new(InvalidReplicationFactor, why));
            }
            draft.head_for(to.to_vec());
            Ok(())
        };
        let carry_out = |Move { partition, to }: &Move| {
            self.edit(*partition, |controller, draft| match to {
                Some(to) => start(controller, draft, to),
                None => draft.cancel(),
            })
        };
        moves.iter().map(carry_out).collect()
    }

    /// Adds replicas up to `factor`, though none on a broker that the partition was moved off.
    pub(super) fn widen(&mut self, draft: &mut Draft, factor: usize) {
        let (image, new) = (draft.rules.image, &draft.new);
        let is_free = |&broker: &BrokerId| {
            let was_tried = new.replicas.contains(&broker) || new.former.contains(&broker);
            !was_tried && image.active(broker).is_some() && !image.is_leaving(broker)
        };
        if new.replicas.len() < factor
            && new.leader.is_some()
            && new.reassignment.is_none()
            && image.brokers.keys().any(is_free)
        {
            let to = self.placer().widen(&new.replicas, factor, is_free);
            draft.head_for(to);
        }
    }
}
