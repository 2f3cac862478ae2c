//! Which brokers belong to the cluster, alive or not.

use shardlog_wire::{BrokerId, ErrorCode};

use super::{Controller, Refusal};
use crate::record::Key;
use crate::{Image, Member};

/// Whether a broker is a member, or is about to be recorded as one.
pub(super) fn is_known(image: &Image, broker: BrokerId) -> bool {
    image.members.contains_key(&broker) || image.brokers.contains_key(&broker)
}

impl Controller<'_> {
    /// Removes a broker that holds no replicas from the cluster. It joins anew if it is started again.
    pub fn unregister(&mut self, broker: BrokerId) -> Result<(), Refusal> {
        let image = &self.view.image;
        if !is_known(image, broker) {
            let why = format!("Broker ID {broker} is not currently registered");
            return Err(Refusal::new(ErrorCode::BrokerIdNotRegistered, why));
        }
        let mut held = image.topics().flat_map(|topic| {
            let own =
                topic.partitions_with_ids().filter(|(_, partition)| partition.replicas.contains(&broker));
            own.map(|(id, _)| (&topic.name, id.index))
        });
        if let Some((topic, index)) = held.next() {
            let why = format!(
                "Broker {broker} still holds {} replica(s), such as {topic}-{index}. Move them first, with \
                 `shardlog cluster decommission`.",
                held.count() + 1
            );
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        self.end_maintenance(broker);
        match self.as_registered(broker) {
            Some(member) => self.plan.put(Key::Member(broker), &Member { leaving: true, ..member }),
            None => self.plan.delete(Key::Member(broker)),
        }
        Ok(())
    }

    fn as_registered(&self, broker: BrokerId) -> Option<Member> {
        let image = &self.view.image;
        let (registered, &incarnation) = (image.brokers.get(&broker)?, self.view.incarnations.get(&broker)?);
        Some(Member {
            rack: registered.rack.clone(),
            endpoints: registered.endpoints.clone(),
            incarnation,
            leaving: image
                .members
                .get(&broker)
                .is_some_and(|old| old.leaving && old.incarnation == incarnation),
        })
    }

    /// The brokers that run as another process than when they were recorded.
    pub(super) fn restarted(&self) -> Vec<BrokerId> {
        let members = &self.view.image.members;
        let differs = |id, new| members.get(id).is_some_and(|member| member.incarnation != new);
        self.view.incarnations.iter().filter(|&(id, &new)| differs(id, new)).map(|(&id, _)| id).collect()
    }

    pub(super) fn record_members(&mut self, spare_absent: bool) {
        let image = &self.view.image;
        for &id in image.brokers.keys() {
            if let Some(member) = self.as_registered(id).filter(|it| image.members.get(&id) != Some(it)) {
                self.plan.put(Key::Member(id), &member);
            }
        }
        for (id, member) in &*image.members {
            if member.leaving && !spare_absent && !image.brokers.contains_key(id) {
                self.plan.delete(Key::Member(*id));
            }
        }
        for deletion in image.deletions.values() {
            self.narrow_deletion(deletion, |broker| is_known(image, broker));
        }
    }
}
