//! A classic group's side of a change of protocol.

use shardlog_wire::ErrorCode;

use super::{ClassicGroup, Saving, refuse_parked};
use crate::coordinator::Context;
use crate::record::{StoredGroup, StoredMember};
use crate::{Generation, Name, Protocol};

/// What a classic group leaves to the KIP-848 group that takes its place.
pub(crate) struct Bequest {
    pub generation: Generation,
    pub members: Vec<(StoredMember, Vec<Protocol>)>,
}

impl ClassicGroup {
    pub(crate) fn bequest(&self) -> Result<Bequest, ErrorCode> {
        if !self.members.is_empty() && !self.is_of_consumers() {
            return Err(ErrorCode::GroupIdNotFound);
        }
        // Its outcome would find no group to go to. The client tries again.
        if self.unsaved > 0 {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let protocols = self.members.iter().map(|(_, member)| member.protocols.clone());
        let members = self.stored().members.into_iter().zip(protocols).collect();
        Ok(Bequest { generation: self.generation, members })
    }

    /// Has those who wait join again.
    pub(crate) fn dismiss(&mut self, cx: &mut Context) {
        for id in self.members.ids_where(|_| true) {
            self.members.update(&id, |member| refuse_parked(member, ErrorCode::RebalanceInProgress, cx));
        }
    }

    /// The group that takes a KIP-848 group's place.
    pub(crate) fn succeeding(id: Name, stored: StoredGroup, cx: &mut Context) -> Self {
        let mut group = Self::restore(id, stored.clone(), cx);
        group.save(stored, Saving::Emptiness, cx);
        group.rebalance("only members of the classic protocol are left", cx);
        group
    }
}
