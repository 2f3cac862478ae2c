//! A classic group's way into the log, and back.

use std::time::Duration;

use shardlog_wire::ErrorCode;

use super::join::Replacement;
use super::members::Member;
use super::sync::Assignment;
use super::{ClassicGroup, Phase};
use crate::budget::Charge;
use crate::coordinator::Context;
use crate::record::{Record, StoredGroup, StoredMember};
use crate::writes::Then;
use crate::{Answer, Generation, Name, Protocol, RequestId};

const SAVE_RETRY_DELAY: Duration = Duration::from_secs(5);

/// Why a group's record is being written, and so what follows its outcome.
#[derive(Debug)]
pub(crate) enum Saving {
    /// Or a change of protocol, which a rebalance follows.
    Emptiness,
    Assignment {
        generation: Generation,
        assignment: Assignment,
        _room: Charge,
    },
    Replacement(Replacement),
}

impl ClassicGroup {
    /// The group as its record left it. Its members' sessions start now.
    pub(crate) fn restore(id: Name, stored: StoredGroup, cx: &Context) -> Self {
        let mut group = Self {
            phase: if stored.members.is_empty() { Phase::Empty } else { Phase::Stable },
            generation: stored.generation,
            generation_ms: stored.generation_ms,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            ..Self::new(id)
        };
        for member in stored.members {
            let protocol = group.protocol.clone().map(|name| Protocol { name, metadata: member.metadata });
            let restored = Member {
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout: member.session_timeout,
                rebalance_timeout: member.rebalance_timeout,
                protocols: protocol.into_iter().collect(),
                assignment: member.assignment,
                parked_join: None,
                parked_sync: None,
                owes_sync: false,
                is_new: false,
                session_end: group.deadline_in(member.session_timeout, cx),
            };
            group.members.insert(member.id, Box::new(restored));
        }
        group
    }

    /// Loading is over. Members could not heartbeat meanwhile, so none of that time counts against them.
    pub(crate) fn resume(&mut self, cx: &mut Context) {
        for id in self.members.ids_where(|_| true) {
            self.renew_session(&id, cx);
        }
        if self.members.len() > cx.config.max_group_size {
            self.rebalance("it has more members than group.max.size", cx);
        }
    }

    pub(crate) fn stored(&self) -> StoredGroup {
        let members = self.members.iter().map(|(id, member)| StoredMember {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout: member.rebalance_timeout,
            session_timeout: member.session_timeout,
            metadata: member.metadata(self.protocol.as_ref()).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        });
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            generation_ms: self.generation_ms,
            members: members.collect(),
        }
    }

    /// Whether the log should hold just what [`Self::stored`] gives.
    #[cfg(test)]
    pub(crate) fn is_stored(&self) -> bool {
        self.unsaved == 0
            && (self.phase == Phase::Stable || (self.phase == Phase::Empty && self.save_again.is_none()))
    }

    pub(super) fn save(&mut self, stored: StoredGroup, why: Saving, cx: &mut Context) {
        self.unsaved += 1;
        let record = Record::Group { group: self.id.clone(), value: Some(stored) };
        cx.writes.push(vec![record], Then::Saved(self.id.clone(), why));
    }

    pub(crate) fn save_if_empty(&mut self, cx: &mut Context) {
        if self.phase == Phase::Empty {
            self.save(self.stored(), Saving::Emptiness, cx);
        }
    }

    pub(crate) fn saved(&mut self, why: Saving, result: Result<(), ErrorCode>, cx: &mut Context) {
        self.unsaved -= 1;
        match why {
            Saving::Emptiness => {
                self.save_again = result.err().map(|_| self.deadline_in(SAVE_RETRY_DELAY, cx))
            }
            Saving::Assignment { generation, assignment, .. } => {
                self.assignment_saved(generation, assignment, result, cx);
            }
            Saving::Replacement(replacement) => self.replacement_saved(replacement, result, cx),
        }
    }

    /// For an answer that holds whether or not the group's records commit, but that a crash should not overtake.
    pub(super) fn reply_once_saved(&self, request: RequestId, answer: Answer, cx: &mut Context) {
        if self.unsaved == 0 {
            cx.reply(request, Ok(answer));
        } else {
            cx.writes.push(Vec::new(), Then::ReplyAnyway(request, answer));
        }
    }
}
