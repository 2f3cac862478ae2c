//! The ISR changes that leaders propose (KIP-497).

use super::Controller;
use super::draft::Draft;
use super::plan::Write;
use crate::record::Key;
use crate::{Holder, Image, IsrProposal, Standing};

/// Whether a message comes from the broker as it is registered now.
pub(super) fn is_current(image: &Image, from: Standing) -> bool {
    image
        .brokers
        .get(&from.broker)
        .is_some_and(|it| (it.epoch, it.generation) == (from.epoch, from.generation))
}

impl Controller<'_> {
    /// Grants what it can of each proposal. Those that are out of date, and repeats, are ignored.
    pub fn alter_isrs(&mut self, from: Standing, proposals: &[IsrProposal]) {
        let image = &self.view.image;
        if !is_current(image, from) {
            return;
        }
        let leader = Holder { broker: from.broker, generation: from.generation };
        for proposal in proposals {
            let (id, key) = (proposal.partition, Key::Partition(proposal.partition));
            let Some(topic) = image.topic_by_id(id.topic) else { continue };
            let Some(old) = topic.partition(id.index) else { continue };
            let leads = old.leader == Some(from.broker) && old.isr.contains(&leader);
            let is_fresh =
                (old.leader_epoch, old.partition_epoch) == (proposal.leader_epoch, proposal.partition_epoch);
            if !leads || !is_fresh || self.plan.writes(key) {
                continue;
            }
            let rules = self.rules(topic);
            let mut draft = Draft::new(&rules, id, old);
            draft.drop_from_isr(|member| *member != leader && proposal.drop.contains(&member.broker));
            for &(broker, epoch) in &proposal.add {
                // What it had under an earlier registration it may have lost since (KIP-903).
                if let Some(holder) = image.active(broker)
                    && image.brokers[&broker].epoch == epoch
                    && old.replicas.contains(&broker)
                {
                    draft.add_to_isr(holder);
                }
            }
            // A leader that restarts forgets what it proposed, and commits without those that it wished to add.
            let write = Write::put(key, &draft.finish(proposal.min_isr));
            self.plan.provided(Some(Key::Broker(from.broker)), [write]);
        }
    }
}
