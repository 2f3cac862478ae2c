//! What a broker does while it is the controller. One decision at a time: decide, commit, and follow the store up
//! to the commit. What the cluster needs goes before what administrators ask for.

use std::collections::BTreeMap;
use std::time::Instant;

use shardlog_wire::{BrokerId, ErrorCode};

use super::request::{Decided, Job, Mode, Report, Request, timed_out};
use super::{ControllerService, Options};
use crate::controller::{Circumstances, Controller, LogEnds};
use crate::record::Key;
use crate::store::{Store, StoreError};
use crate::{IsrProposal, PartitionId, Refusal, Resignation, Revision, Standing};

pub(super) struct Office {
    pub term: Revision,
    /// A write of unknown outcome may yet land. Nothing is decided until a fence has ruled that out.
    is_in_doubt: bool,
    log_ends: LogEnds,
    /// Those not yet decided, so that many share a transaction.
    proposals: BTreeMap<BrokerId, (Standing, BTreeMap<PartitionId, IsrProposal>)>,
    /// Kept until their leader epochs end, as they tell which replicas are no heirs.
    resignations: BTreeMap<(BrokerId, PartitionId), (Standing, Resignation)>,
    has_new_resignations: bool,
    /// The revision for which nothing was left to do, and whether absent brokers were spared.
    reconciled: Option<(Revision, bool)>,
    preferred_due: Option<Instant>,
    /// When the lease was last renewed ahead of time.
    renewal_asked: Option<Instant>,
}

impl Office {
    pub fn new(term: Revision, options: &Options) -> Office {
        Office {
            term,
            is_in_doubt: false,
            log_ends: LogEnds::default(),
            proposals: BTreeMap::new(),
            resignations: BTreeMap::new(),
            has_new_resignations: false,
            reconciled: None,
            preferred_due: options.preferred_interval.map(|interval| Instant::now() + interval),
            renewal_asked: None,
        }
    }
}

fn not_controller() -> Refusal {
    Refusal::new(ErrorCode::NotController, "This broker is not the controller.")
}

impl<S: Store> ControllerService<S> {
    pub(super) fn next_duty(&self) -> Option<Instant> {
        self.office.as_ref()?.preferred_due
    }

    pub(super) fn hear(&mut self, report: Report) {
        let image = &self.mirror.view.image;
        let Some(office) = &mut self.office else { return };
        match report {
            Report::LogEnds(from, ends) => {
                office.log_ends.record(image, from, ends);
                office.reconciled = None;
            }
            Report::Resignations(from, resignations) => {
                office
                    .resignations
                    .extend(resignations.into_iter().map(|it| ((from.broker, it.partition), (from, it))));
                office.resignations.retain(|_, (_, it)| {
                    image.partition(it.partition).is_some_and(|known| known.leader_epoch <= it.leader_epoch)
                });
                office.has_new_resignations = true;
            }
            Report::Isrs(from, proposals) => {
                if image.brokers.get(&from.broker).is_some_and(|broker| broker.epoch == from.epoch) {
                    let (standing, pending) =
                        office.proposals.entry(from.broker).or_insert((from, BTreeMap::new()));
                    if std::mem::replace(standing, from) != from {
                        pending.clear();
                    }
                    let known = proposals.into_iter().filter(|it| image.partition(it.partition).is_some());
                    pending.extend(known.map(|proposal| (proposal.partition, proposal)));
                }
            }
        }
    }

    /// Makes the changes that the view and the reports call for.
    pub(super) async fn govern(&mut self) -> Result<(), StoreError> {
        if self.office.as_ref().is_some_and(|office| office.is_in_doubt) {
            self.decide(Mode::Commit, |controller, _| controller.fence()).await?;
            self.office.iter_mut().for_each(|office| office.is_in_doubt = false);
        }
        self.reconcile().await?;
        for _ in 0..self.reports.len() {
            if let Ok(report) = self.reports.try_recv() {
                self.hear(report);
            }
        }
        let proposals = self.office.as_mut().map(|office| std::mem::take(&mut office.proposals));
        if let Some(proposals) = proposals.filter(|proposals| !proposals.is_empty()) {
            self.decide(Mode::Commit, |controller, _| {
                for (from, proposals) in proposals.into_values() {
                    controller.alter_isrs(from, &Vec::from_iter(proposals.into_values()));
                }
            })
            .await?;
        }
        if let Some(office) = &mut self.office
            && std::mem::take(&mut office.has_new_resignations)
        {
            let open = Vec::from_iter(office.resignations.values().copied());
            self.decide(Mode::Commit, |controller, _| controller.accept_resignations(&open)).await?;
        }
        self.reconcile().await
    }

    async fn reconcile(&mut self) -> Result<(), StoreError> {
        loop {
            let (spare_absent, now) = (self.spares_absent(), Instant::now());
            let state = Some((self.mirror.view.image.revision, spare_absent));
            let Some(office) = &mut self.office else { return Ok(()) };
            let restore_preferred = office.preferred_due.is_some_and(|due| due <= now);
            if restore_preferred {
                office.preferred_due = self.shared.options.preferred_interval.map(|interval| now + interval);
            } else if office.reconciled == state {
                return Ok(());
            }
            self.decide(Mode::Commit, |controller, log_ends| {
                controller.reconcile(&Circumstances { spare_absent, log_ends, restore_preferred })
            })
            .await?;
            // If that wrote anything, the view has moved on from `state`.
            self.office.iter_mut().for_each(|office| office.reconciled = state);
            // Shards need not wait for the rounds that follow, but must not start on a half-made image.
            if self.shared.status.borrow().me.is_some() {
                self.publish();
            }
        }
    }

    /// Whether a missing registration may say more about etcd than about its broker. When etcd stalls, all leases
    /// end at about the same time, and this one is about to or just did.
    fn spares_absent(&mut self) -> bool {
        let (Some(office), Some(renewal)) = (&mut self.office, *self.shared.renewal.borrow()) else {
            return false;
        };
        let departure = self.mirror.last_departure;
        if renewal.sent < departure && office.renewal_asked.is_none_or(|asked| asked < departure) {
            office.renewal_asked = Some(Instant::now());
            self.shared.renew_now.notify_one();
        }
        renewal.sent < departure
            || renewal.has_ended
            || self.membership.returned.is_some_and(|at| at.elapsed() < self.shared.options.lease_ttl)
    }

    pub(super) async fn serve(&mut self, Job { request, deadline, reply }: Job) {
        // In a cluster the sender tries again, and waiting for etcd here would hold up all others.
        let is_unfit = |office: &Office| {
            office.term != self.mirror.view.controller_term
                || (self.shared.etcd.is_some() && (office.is_in_doubt || !self.mirror.is_current()))
        };
        if self.office.as_ref().is_none_or(is_unfit) {
            _ = reply.send(Err(not_controller()));
            return self.turn_jobs_away();
        }
        if deadline.is_some_and(|deadline| deadline < Instant::now()) {
            _ = reply.send(Err(timed_out("The controller is too busy")));
            return;
        }
        let decided = self.carry_out(&request).await;
        self.publish();
        _ = reply.send(decided.map_err(|error| match self.shared.etcd {
            Some(_) => timed_out(&format!("The change may or may not have been made: {error}")),
            None => {
                tracing::error!("the metadata store failed, so a change was refused: {error}");
                Refusal::new(ErrorCode::KafkaStorageError, format!("The metadata store failed: {error}"))
            }
        }));
    }

    pub(super) fn turn_jobs_away(&mut self) {
        while let Ok(job) = self.jobs.try_recv() {
            _ = job.reply.send(Err(not_controller()));
        }
    }

    async fn carry_out(&mut self, request: &Request) -> Result<Decided, StoreError> {
        if !self.mirror.is_current() {
            self.mirror.refresh().await?;
        }
        let answer =
            self.decide(request.mode(), |controller, log_ends| request.put_to(controller, log_ends)).await?;
        Ok(Decided { answer, revision: self.mirror.last_write })
    }

    async fn decide<T>(
        &mut self,
        mode: Mode,
        decide: impl FnOnce(&mut Controller, &LogEnds) -> T,
    ) -> Result<T, StoreError> {
        // Catching up with one commit may have shown that the term is over.
        let office = self.office.as_ref().filter(|office| office.term == self.mirror.view.controller_term);
        let office = office.ok_or_else(|| StoreError::Conflict(Key::Controller.to_string()))?;
        let mut controller = Controller::new(&self.mirror.view, &self.policy);
        let decision = decide(&mut controller, &office.log_ends);
        if mode == Mode::DryRun {
            return Ok(decision);
        }
        let (began, unclean_elections) = (Instant::now(), controller.unclean_elections);
        let (notices, txns) = (controller.take_notices(), controller.into_txns());
        let (writes, outcome) = (!txns.is_empty(), self.mirror.commit(txns).await);
        if writes {
            self.shared.work().count(outcome.is_ok(), began.elapsed(), unclean_elections);
        }
        if let Err(error) = outcome {
            self.mirror.distrust();
            if matches!(error, StoreError::Unavailable(_)) {
                self.office.iter_mut().for_each(|office| office.is_in_doubt = true);
            }
            return Err(error);
        }
        notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(decision)
    }
}
