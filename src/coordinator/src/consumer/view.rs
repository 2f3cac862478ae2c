//! What a KIP-848 group shows of itself.

use std::collections::BTreeSet;

use super::{Assignor, ConsumerGroup, Partition};
use crate::{Config, GroupKind, GroupState, Listing, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerDescription {
    pub state: GroupState,
    pub epoch: i32,
    pub target_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<ConsumerMember>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerMember {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub epoch: i32,
    pub topics: Vec<Name>,
    pub regex: Option<Name>,
    /// With those that it has yet to give up. In order, like the target.
    pub assigned: Vec<Partition>,
    pub target: Vec<Partition>,
    /// The protocol that it speaks.
    pub kind: GroupKind,
}

impl ConsumerGroup {
    pub fn listing(&self) -> Listing {
        let (group, protocol_type) = (self.id.clone(), Some("consumer".into()));
        Listing { group, kind: GroupKind::Consumer, state: self.state(), protocol_type }
    }

    pub fn describe(&self, config: &Config) -> ConsumerDescription {
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            ConsumerMember {
                id: id.clone(),
                instance_id: profile.instance_id.clone(),
                rack: profile.rack.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                epoch: member.epoch,
                topics: profile.subscription.topics.iter().cloned().collect(),
                regex: profile.subscription.regex.clone(),
                assigned: BTreeSet::from_iter(member.held()).into_iter().collect(),
                target: member.target.iter().copied().collect(),
                kind: if profile.classic.is_some() { GroupKind::Classic } else { GroupKind::Consumer },
            }
        });
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch,
            target_epoch: self.target_epoch,
            assignor: self.assignor(config),
            members: members.collect(),
        }
    }
}
