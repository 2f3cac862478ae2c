//! The second round of a rebalance: the leader's assignment is stored, then handed to the members.

use std::collections::BTreeMap;

use bytes::Bytes;
use shardlog_wire::ErrorCode;

use super::{ClassicGroup, Phase, Saving};
use crate::config::for_log;
use crate::coordinator::Context;
use crate::{Answer, Generation, Name, RequestId, SyncGroup, Synced};

/// What each member gets. Those left out get nothing.
pub(super) type Assignment = BTreeMap<Name, Bytes>;

impl ClassicGroup {
    /// On success the request has been answered or parked.
    pub(crate) fn sync(
        &mut self,
        request: RequestId,
        sync: SyncGroup,
        cx: &mut Context,
    ) -> Result<(), ErrorCode> {
        let id = self.current_member(&sync.caller)?;
        let differs = |claimed: &Option<Name>, actual| claimed.is_some() && claimed != actual;
        if differs(&sync.protocol_type, &self.protocol_type) || differs(&sync.protocol, &self.protocol) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if !matches!(self.phase, Phase::Assigning { .. } | Phase::Stable) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.members.update(id, |member| {
            member.owes_sync = false;
            if let Some(earlier) = member.parked_sync.replace(request) {
                cx.reply(earlier, Err(ErrorCode::RebalanceInProgress));
            }
        });
        match self.phase {
            Phase::Stable => self.answer_sync(id, Ok(()), cx),
            // Should the leader send a second assignment, the first stands: it may already be in the log.
            Phase::Assigning { saving: false } if self.is_leader(id) => self.assign(sync.assignments, cx),
            _ => {}
        }
        Ok(())
    }

    fn assign(&mut self, assignments: Vec<(Name, Bytes)>, cx: &mut Context) {
        let assignment: Assignment =
            assignments.into_iter().filter(|(id, _)| self.members.get(id).is_some()).collect();
        let old_bytes: usize = self.members.iter().map(|(_, member)| member.assignment.len()).sum();
        let growth = assignment.values().map(Bytes::len).sum::<usize>().saturating_sub(old_bytes);
        if let Err(error) = self.make_room(growth, cx) {
            return self.assignment_saved(self.generation, assignment, Err(error), cx);
        }
        let mut stored = self.stored();
        for member in &mut stored.members {
            member.assignment = assignment.get(&member.id).cloned().unwrap_or_default();
        }
        self.phase = Phase::Assigning { saving: true };
        let _room = cx.budget.charge(growth);
        self.save(stored, Saving::Assignment { generation: self.generation, assignment, _room }, cx);
    }

    pub(super) fn assignment_saved(
        &mut self,
        generation: Generation,
        mut assignment: Assignment,
        result: Result<(), ErrorCode>,
        cx: &mut Context,
    ) {
        if generation != self.generation || !matches!(self.phase, Phase::Assigning { .. }) {
            return;
        }
        if let Err(error) = result {
            self.abandon_assignment(error, cx);
            return self.rebalance("the assignment could not be stored", cx);
        }
        self.phase = Phase::Stable;
        tracing::info!(group = ?for_log(&self.id), generation = generation.0, members = self.members.len(), "rebalanced");
        for id in self.members.ids_where(|_| true) {
            self.members.update(&id, |member| member.assignment = assignment.remove(&id).unwrap_or_default());
            self.answer_sync(&id, Ok(()), cx);
        }
    }

    /// If the group is waiting for an assignment, sends those who wait away with `error`.
    pub(super) fn abandon_assignment(&mut self, error: ErrorCode, cx: &mut Context) {
        if matches!(self.phase, Phase::Assigning { .. }) {
            for id in self.members.ids_where(|_| true) {
                self.members.update(&id, |member| member.assignment = Bytes::new());
                self.answer_sync(&id, Err(error), cx);
            }
        }
    }

    fn answer_sync(&mut self, id: &Name, result: Result<(), ErrorCode>, cx: &mut Context) {
        let parked =
            self.members.update(id, |member| Some((member.parked_sync.take()?, member.assignment.clone())));
        let Some((request, assignment)) = parked.flatten() else { return };
        let synced =
            Synced { protocol_type: self.protocol_type.clone(), protocol: self.protocol.clone(), assignment };
        cx.reply(request, result.map(|()| Answer::Synced(synced)));
        self.renew_session(id, cx);
    }
}
