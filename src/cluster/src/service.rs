//! Runs the controller over a store, on the control thread. Everyone else holds a [`ControllerHandle`].
//!
//! Requests are served one at a time: decide, commit, follow the store up to the commit, have the broker
//! act on the new image, reply. So a reply means that the change is durable and in force.

use std::future::Future;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shardlog_wire::{ErrorCode, ProducerId, TopicId};
use tokio::sync::{mpsc, oneshot};

use crate::controller::{Circumstances, Controller, LogEnds};
use crate::store::{Changes, Store, StoreError, Txn};
use crate::view::View;
use crate::{Alteration, Created, Growth, Image, NewTopic, Policy, Refusal, Registration};

/// Further callers wait their turn.
const QUEUE_LENGTH: usize = 64;
const LEASE_TTL: Duration = Duration::from_secs(2);

/// Makes a decision, and returns what to do once its writes have succeeded or failed.
type Decide = Box<dyn FnOnce(&mut Controller) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), Refusal>) + Send>;

struct Job {
    decide: Decide,
    mode: Mode,
}

/// Whether a request is carried out, or only answered as if it had been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Commit,
    DryRun,
}

/// The way to the controller, from any thread and any executor. Dropping a call's future does not undo it.
/// A call about several things gives an outcome for each, in order.
#[derive(Clone)]
pub struct ControllerHandle {
    jobs: mpsc::Sender<Job>,
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl ControllerHandle {
    pub fn propose_isrs(&self, _: crate::Standing, _: Vec<crate::IsrProposal>) {}
    pub fn report_log_ends(&self, _: crate::Standing, _: Vec<crate::LogEnd>) {}
    pub async fn create_topics(&self, topics: Vec<NewTopic>, mode: Mode) -> Vec<Result<Created, Refusal>> {
        self.ask_about(topics, mode, |controller, topics| controller.create_topics(topics)).await
    }

    pub async fn grow_topics(&self, growths: Vec<Growth>, mode: Mode) -> Vec<Result<(), Refusal>> {
        self.ask_about(growths, mode, |controller, growths| controller.grow_topics(growths)).await
    }

    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Vec<Result<(), Refusal>> {
        self.ask_about(ids, Mode::Commit, |controller, ids| controller.delete_topics(ids)).await
    }

    pub async fn alter_settings(&self, alterations: Vec<Alteration>, mode: Mode) -> Vec<Result<(), Refusal>> {
        self.ask_about(alterations, mode, |controller, alterations| controller.alter_settings(alterations))
            .await
    }

    /// An id that was never given out before, whatever crashed in between.
    pub async fn new_producer_id(&self) -> Result<ProducerId, Refusal> {
        let block = || self.producer_ids.lock().expect("a panic stops the process");
        loop {
            if let Some(id) = block().next() {
                return Ok(ProducerId(id));
            }
            // Callers that ran out together queue up together; only the first needs a new block.
            let (seen, shared) = (self.producer_ids.clone(), self.producer_ids.clone());
            let reserve = move |controller: &mut Controller| {
                seen.lock().is_ok_and(|ids| ids.is_empty()).then(|| controller.reserve_producer_ids())
            };
            let install = move |reserved| {
                if let (Some(reserved), Ok(mut ids)) = (reserved, shared.lock()) {
                    *ids = reserved;
                }
            };
            self.ask(Mode::Commit, reserve, install).await?;
        }
    }

    async fn ask_about<Item: Send + 'static, T: Clone + Send + 'static>(
        &self,
        items: Vec<Item>,
        mode: Mode,
        decide: impl FnOnce(&mut Controller, &[Item]) -> Vec<Result<T, Refusal>> + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        let count = items.len();
        if count == 0 {
            return Vec::new();
        }
        let outcomes =
            self.ask(mode, move |controller| decide(controller, &items), |outcomes| outcomes).await;
        outcomes.unwrap_or_else(|refusal| vec![Err(refusal); count])
    }

    /// `then` runs on the controller's thread, once the decision is durable and before the next is made.
    async fn ask<Decision: Send + 'static, T: Send + 'static>(
        &self,
        mode: Mode,
        decide: impl FnOnce(&mut Controller) -> Decision + Send + 'static,
        then: impl FnOnce(Decision) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (sender, receiver) = oneshot::channel();
        let decide: Decide = Box::new(|controller| {
            let decision = decide(controller);
            Box::new(|outcome| _ = sender.send(outcome.map(|()| then(decision))))
        });
        // If the job is not taken, its sender is dropped, which the receiver reports.
        _ = self.jobs.send(Job { decide, mode }).await;
        receiver
            .await
            .unwrap_or_else(|_| Err(Refusal::new(ErrorCode::NotController, "The broker is stopping.")))
    }
}

pub struct ControllerService<S> {
    store: S,
    policy: Policy,
    view: View,
    /// `None` when the view can no longer be trusted, and must be read afresh.
    watch: Option<mpsc::Receiver<Changes>>,
    jobs: mpsc::Receiver<Job>,
    handle: ControllerHandle,
}

impl<S: Store> ControllerService<S> {
    /// Reads the store, and changes nothing.
    pub async fn open(store: S, policy: Policy) -> Result<Self, StoreError> {
        let (sender, jobs) = mpsc::channel(QUEUE_LENGTH);
        let handle = ControllerHandle { jobs: sender, producer_ids: Arc::default() };
        let mut service =
            ControllerService { store, policy, view: View::default(), watch: None, jobs, handle };
        service.refresh().await?;
        Ok(service)
    }

    /// The latest image. Its cluster id is empty if the store is new.
    pub fn image(&self) -> Arc<Image> {
        Arc::new(self.view.image.clone())
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Registers this broker, makes it the controller, and elects leaders. All is durable on return.
    pub async fn join(&mut self, registration: &Registration) -> Result<(), StoreError> {
        let lease = self.store.lease(LEASE_TTL).await?;
        // Cluster ids have the form of topic ids.
        let cluster_id = TopicId::random().to_string();
        self.carry_out(|controller| controller.take_office(registration, lease, &cluster_id)).await?;
        let now =
            Circumstances { spare_absent: false, log_ends: &LogEnds::default(), restore_preferred: false };
        self.carry_out(|controller| controller.reconcile(&now)).await
    }

    /// Serves requests until `stop` completes, which never interrupts one. The broker must already have
    /// acted on [`Self::image`].
    ///
    /// `apply` has it act on each later image. Success means that it holds no logs of the image's
    /// deletions, even after a crash. If the store fails, changes are refused and the broker runs on.
    pub async fn run<E>(
        &mut self,
        mut apply: impl AsyncFnMut(Arc<Image>) -> Result<(), E>,
        stop: impl Future,
    ) -> Result<(), E> {
        let mut stop = pin!(stop);
        let mut applied = self.image();
        loop {
            self.confirm_deletions(&applied).await;
            let Job { decide, mode } = tokio::select! {
                biased;
                _ = &mut stop => return Ok(()),
                Some(job) = self.jobs.recv() => job,
            };
            let refreshed = self.refresh().await;
            let mut controller = Controller::new(&self.view, &self.policy);
            let reply = decide(&mut controller);
            let txns = controller.into_txns();
            let outcome = match (refreshed, mode) {
                (Ok(()), Mode::Commit) => self.commit(txns).await,
                (outcome, _) => outcome,
            };
            if self.watch.is_some() && self.view.image.revision != applied.revision {
                applied = self.image();
                apply(applied.clone()).await?;
            }
            reply(outcome.map_err(|error| {
                tracing::error!("the metadata store failed, so a change was refused: {error}");
                Refusal::new(ErrorCode::KafkaStorageError, format!("The metadata store failed: {error}"))
            }));
        }
    }

    async fn confirm_deletions(&mut self, applied: &Image) {
        let (me, done) = (self.policy.node_id, applied.deletions.keys().copied());
        if let Err(error) = self.carry_out(|controller| controller.confirm_deletions(me, done)).await {
            tracing::warn!("finished deletions stay recorded for now: {error}");
        }
    }

    async fn carry_out(&mut self, decide: impl FnOnce(&mut Controller)) -> Result<(), StoreError> {
        let mut controller = Controller::new(&self.view, &self.policy);
        decide(&mut controller);
        self.commit(controller.into_txns()).await
    }

    /// Commits, and brings the view up to the commit.
    async fn commit(&mut self, txns: Vec<Txn>) -> Result<(), StoreError> {
        if txns.is_empty() {
            return Ok(());
        }
        // The watch is put back only on success: after a failure, what the store holds is not known.
        let mut watch = self.watch.take();
        let revision = self.store.commit(txns).await?;
        while let Some(open) = &mut watch
            && let Some(changes) = open.recv().await
        {
            self.view.apply(changes)?;
            if self.view.image.revision >= revision {
                self.watch = watch;
                break;
            }
        }
        self.refresh().await
    }

    async fn refresh(&mut self) -> Result<(), StoreError> {
        if self.watch.is_none() {
            let (all, watch) = self.store.watch().await?;
            let mut view = View::default();
            view.apply(all)?;
            (self.view, self.watch) = (view, Some(watch));
        }
        Ok(())
    }
}
