//! The way to the controller, from any thread and any executor.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use shardlog_wire::{BrokerId, ErrorCode, ProducerId, TopicId};

use super::forwarding::{self, ITEMS_PER_REPORT};
use super::producer_ids;
use super::request::{Answer, Mode, Report, Request, timed_out};
use super::shared::{Shared, until};
use crate::access::{Acl, AclFilter};
use crate::{
    AccessChange, Alteration, Created, Election, Growth, Image, IsrProposal, LogEnd, Move, NewTopic,
    PartitionId, Refusal, Resignation, Standing,
};

const BRIEF: Duration = Duration::from_secs(1);

/// Requests are forwarded if another broker is the controller. A reply means that the change is durable and that
/// this broker serves it; `RequestTimedOut` leaves open whether it was made, and so does dropping the future.
/// A call about several things gives an outcome for each, in order.
#[derive(Clone)]
pub struct ControllerHandle {
    pub(super) shared: Arc<Shared>,
    is_brief: bool,
}

/// How this broker stands in the cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub is_controller: bool,
    pub is_registered: bool,
    /// It has been unregistered or stuck for so long that it serves no partition.
    pub is_fenced: bool,
    pub reaches_store: bool,
    pub leases_lost: u64,
    pub work: super::shared::Work,
    /// Those that wait for this broker as the controller.
    pub queued_requests: usize,
}

impl ControllerHandle {
    pub(super) fn new(shared: Arc<Shared>) -> ControllerHandle {
        ControllerHandle { shared, is_brief: false }
    }

    /// For requests on a connection that may also carry records: in a cluster they give up after a second, and at
    /// once while etcd is away.
    pub fn briefly(&self) -> ControllerHandle {
        ControllerHandle { is_brief: self.shared.etcd.is_some(), ..self.clone() }
    }

    pub async fn create_topics(&self, topics: Vec<NewTopic>, mode: Mode) -> Vec<Result<Created, Refusal>> {
        let pick = |answer| if let Answer::Created(outcomes) = answer { outcomes } else { Vec::new() };
        self.ask_about(topics.len(), Request::CreateTopics { topics, mode }, pick).await
    }

    pub async fn grow_topics(&self, growths: Vec<Growth>, mode: Mode) -> Vec<Result<(), Refusal>> {
        self.ask_about(growths.len(), Request::GrowTopics { growths, mode }, done).await
    }

    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Vec<Result<(), Refusal>> {
        self.ask_about(ids.len(), Request::DeleteTopics { ids }, done).await
    }

    pub async fn alter_settings(&self, alterations: Vec<Alteration>, mode: Mode) -> Vec<Result<(), Refusal>> {
        self.ask_about(alterations.len(), Request::AlterSettings { alterations, mode }, done).await
    }

    pub async fn alter_access(&self, changes: Vec<AccessChange>, mode: Mode) -> Vec<Result<(), Refusal>> {
        self.ask_about(changes.len(), Request::AlterAccess { changes, mode }, done).await
    }

    /// The controller applies the filters, as this broker's image may lack the latest ACLs.
    pub async fn delete_acls(&self, filters: Vec<AclFilter>) -> Vec<Result<Vec<Acl>, Refusal>> {
        let pick = |answer| if let Answer::DeletedAcls(outcomes) = answer { outcomes } else { Vec::new() };
        self.ask_about(filters.len(), Request::DeleteAcls { filters }, pick).await
    }

    pub async fn elect_leaders(&self, kind: Election, which: Vec<PartitionId>) -> Vec<Result<(), Refusal>> {
        self.ask_about(which.len(), Request::ElectLeaders { kind, which }, done).await
    }

    pub async fn reassign(&self, moves: Vec<Move>, may_change_factor: bool) -> Vec<Result<(), Refusal>> {
        self.ask_about(moves.len(), Request::Reassign { moves, may_change_factor }, done).await
    }

    pub async fn unregister(&self, broker: BrokerId) -> Result<(), Refusal> {
        self.ask_about(1, Request::Unregister { broker }, done).await.remove(0)
    }

    /// An id that was never given out before, whatever crashed in between.
    pub async fn new_producer_id(&self) -> Result<ProducerId, Refusal> {
        loop {
            if let Some(id) = self.shared.producer_ids.take() {
                return Ok(id);
            }
            self.briefly().run(|shared| async move { producer_ids::restock(&shared, 1).await }).await?;
        }
    }

    /// Returns at once, and may drop them.
    pub fn propose_isrs(&self, from: Standing, proposals: Vec<IsrProposal>) {
        self.report(proposals, |proposals| Report::Isrs(from, proposals));
    }

    /// Returns at once, and may drop them.
    pub fn report_log_ends(&self, from: Standing, ends: Vec<LogEnd>) {
        self.report(ends, |ends| Report::LogEnds(from, ends));
    }

    /// Returns at once, and may drop them.
    pub fn resign(&self, from: Standing, resignations: Vec<Resignation>) {
        self.report(resignations, |resignations| Report::Resignations(from, resignations));
    }

    /// Answers the principal and the data of an Envelope request, which only another broker can get right.
    pub async fn open_envelope(&self, principal: &[u8], data: &[u8]) -> Result<Vec<u8>, ErrorCode> {
        forwarding::receive(&self.shared, principal, data).await
    }

    /// Waits until this broker serves an image in which it is registered.
    pub async fn joined(&self) -> Arc<Image> {
        until(&self.shared.applied, |applied| applied.me.map(|_| applied.image.clone())).await
    }

    pub fn health(&self) -> Health {
        let (shared, status) = (&self.shared, self.shared.status.borrow().clone());
        Health {
            is_controller: status.me.is_some() && status.image.controller == Some(shared.id),
            is_registered: status.me.is_some(),
            is_fenced: shared.applied.borrow().me.is_none() || shared.is_stuck(),
            reaches_store: shared.is_in_touch(),
            leases_lost: shared.leases_lost.load(Ordering::Relaxed),
            work: *shared.work(),
            queued_requests: shared.jobs.max_capacity() - shared.jobs.capacity(),
        }
    }

    fn report<T: Clone>(&self, items: Vec<T>, wrap: impl Fn(Vec<T>) -> Report) {
        for some in items.chunks(ITEMS_PER_REPORT) {
            _ = self.shared.outbox.try_send(wrap(some.to_vec()));
        }
    }

    async fn ask_about<T: Clone>(
        &self,
        count: usize,
        request: Request,
        pick: impl FnOnce(Answer) -> Vec<Result<T, Refusal>>,
    ) -> Vec<Result<T, Refusal>> {
        if count == 0 {
            return Vec::new();
        }
        match self.run(|shared| async move { forwarding::ask(&shared, request).await }).await.map(pick) {
            Ok(outcomes) if outcomes.len() == count => outcomes,
            Ok(_) => vec![Err(misfit()); count],
            Err(refusal) => vec![Err(refusal); count],
        }
    }

    /// Does `work` on the control thread, which has the timers and the sockets.
    async fn run<T: Send + 'static, F: Future<Output = Result<T, Refusal>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Shared>) -> F,
    ) -> Result<T, Refusal> {
        let ControllerHandle { shared, is_brief } = self.clone();
        if is_brief && !shared.is_in_touch() {
            return Err(timed_out("etcd does not answer"));
        }
        let work = work(shared.clone());
        let stopping = || Refusal::new(ErrorCode::NotController, "The broker is stopping.");
        let bounded = async move {
            tokio::select! {
                outcome = work => outcome,
                () = tokio::time::sleep(BRIEF), if is_brief => Err(timed_out("The controller has not answered yet")),
                () = shared.until_closed() => Err(stopping()),
            }
        };
        self.shared.runtime.spawn(bounded).await.unwrap_or_else(|_| Err(stopping()))
    }
}

fn done(answer: Answer) -> Vec<Result<(), Refusal>> {
    if let Answer::Done(outcomes) = answer { outcomes } else { Vec::new() }
}

pub(super) fn misfit() -> Refusal {
    Refusal::new(ErrorCode::UnknownServerError, "The controller's answer does not fit the request.")
}
