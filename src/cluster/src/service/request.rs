//! What is asked of the controller, and what it answers. These also travel between brokers as JSON, so they may
//! only gain variants and optional fields.

use std::ops::Range;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use shardlog_wire::{BrokerId, ErrorCode, TopicId};
use tokio::sync::oneshot;

use crate::access::{Acl, AclFilter};
use crate::controller::{Controller, LogEnds};
use crate::{
    AccessChange, Alteration, Created, Election, Growth, IsrProposal, LogEnd, Move, NewTopic, PartitionId,
    Refusal, Resignation, Revision, Standing,
};

/// Whether a request is carried out, or only answered as if it had been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Commit,
    DryRun,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    CreateTopics { topics: Vec<NewTopic>, mode: Mode },
    GrowTopics { growths: Vec<Growth>, mode: Mode },
    DeleteTopics { ids: Vec<TopicId> },
    AlterSettings { alterations: Vec<Alteration>, mode: Mode },
    ElectLeaders { kind: Election, which: Vec<PartitionId> },
    Reassign { moves: Vec<Move>, may_change_factor: bool },
    Unregister { broker: BrokerId },
    ConfirmDeletions { broker: BrokerId, ids: Vec<TopicId> },
    ReserveProducerIds,
    AlterAccess { changes: Vec<AccessChange>, mode: Mode },
    DeleteAcls { filters: Vec<AclFilter> },
}

/// What replicas tell the controller, without waiting for it.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Isrs(Standing, Vec<IsrProposal>),
    LogEnds(Standing, Vec<LogEnd>),
    Resignations(Standing, Vec<Resignation>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Created(Vec<Result<Created, Refusal>>),
    Done(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
    DeletedAcls(Vec<Result<Vec<Acl>, Refusal>>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Decided {
    pub answer: Answer,
    /// Images from this one on show the change.
    pub revision: Revision,
}

/// A refusal with `NotController` means that nothing was begun.
pub(super) type Reply = Result<Decided, Refusal>;

pub(super) struct Job {
    pub request: std::sync::Arc<Request>,
    /// Not begun by then, it is refused.
    pub deadline: Option<Instant>,
    pub reply: oneshot::Sender<Reply>,
}

pub(super) fn timed_out(why: &str) -> Refusal {
    Refusal::new(ErrorCode::RequestTimedOut, format!("{why}. Try again."))
}

impl Request {
    pub fn mode(&self) -> Mode {
        match self {
            Request::CreateTopics { mode, .. }
            | Request::GrowTopics { mode, .. }
            | Request::AlterAccess { mode, .. }
            | Request::AlterSettings { mode, .. } => *mode,
            _ => Mode::Commit,
        }
    }

    /// Whether it does no harm, and gets a true answer, after an attempt that may have been carried out.
    pub fn is_repeatable(&self) -> bool {
        self.mode() == Mode::DryRun
            || matches!(self, Request::ConfirmDeletions { .. } | Request::ReserveProducerIds)
    }

    pub fn put_to(&self, controller: &mut Controller, log_ends: &LogEnds) -> Answer {
        Answer::Done(match self {
            Request::CreateTopics { topics, .. } => return Answer::Created(controller.create_topics(topics)),
            Request::ReserveProducerIds => return Answer::ProducerIds(controller.reserve_producer_ids()),
            Request::DeleteAcls { filters } => return Answer::DeletedAcls(controller.delete_acls(filters)),
            Request::AlterAccess { changes, .. } => controller.alter_access(changes),
            Request::GrowTopics { growths, .. } => controller.grow_topics(growths),
            Request::DeleteTopics { ids } => controller.delete_topics(ids),
            Request::AlterSettings { alterations, .. } => controller.alter_settings(alterations),
            Request::ElectLeaders { kind, which } => controller.elect_leaders(*kind, which, log_ends),
            Request::Reassign { moves, may_change_factor } => controller.reassign(moves, *may_change_factor),
            Request::Unregister { broker } => vec![controller.unregister(*broker)],
            Request::ConfirmDeletions { broker, ids } => {
                controller.confirm_deletions(*broker, ids.iter().copied());
                Vec::new()
            }
        })
    }
}
