//! A broker's part in the cluster, on the control thread: it follows the store, stays registered, is the
//! controller when its turn comes, and has the [`Plane`] act on each image. Everyone else holds a
//! [`ControllerHandle`].
//!
//! One loop, [`ControllerService::steer`], does all the writing. Applying images, renewing the lease and
//! talking to other brokers run beside it and meet it in [`Shared`], so that none holds up another. A single
//! node goes through the same steps, with a lease that never ends and nobody to talk to.

mod applying;
mod eviction;
mod forwarding;
mod handle;
mod keeper;
mod membership;
mod mirror;
mod office;
mod peer;
mod producer_ids;
mod request;
mod shared;
mod starting;
mod stopping;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use handle::{ControllerHandle, Health};
use membership::Membership;
use mirror::Mirror;
use office::Office;
pub use peer::warn_of_barring;
pub use request::Mode;
use request::{Job, Report};
use shardlog_wire::BrokerId;
use shared::{Shared, Status};
use tokio::sync::mpsc;

use crate::store::{Store, StoreError};
use crate::{Endpoint, Image, Policy, Registration, Standing};

/// The pause before something that failed, or that waits for the clock, is looked at again.
const RETRY: Duration = Duration::from_millis(100);

/// The part of its broker's config that membership goes by.
#[derive(Clone, Debug)]
pub struct Options {
    /// The name of the listener that brokers reach each other on.
    pub listener: String,
    /// How this broker connects to it.
    pub security: shardlog_security::ClientSecurity,
    pub lease_ttl: Duration,
    pub controlled_shutdown: bool,
    /// How often preferred leaders are restored.
    pub preferred_interval: Option<Duration>,
    /// How long etcd's history is kept.
    pub history: Option<Duration>,
    /// Names a lock that this process holds for life. Whoever registered with the same name is gone.
    pub lock: Option<String>,
}

/// What a single node needs.
impl Default for Options {
    fn default() -> Options {
        Options {
            listener: String::new(),
            security: Default::default(),
            lease_ttl: Duration::from_secs(2),
            controlled_shutdown: true,
            preferred_interval: None,
            history: None,
            lock: None,
        }
    }
}

/// The part of a broker that acts on images.
pub trait Plane {
    type Error: From<ServiceError>;

    /// Success means that it serves `image`, and holds no logs of its deletions, even after a crash. Without a
    /// standing it leads and follows nothing. Images may be skipped.
    fn apply(&self, image: Arc<Image>, me: Option<Standing>)
    -> impl Future<Output = Result<(), Self::Error>>;

    /// Whether it could not serve all of the last image, and might if that were applied again.
    fn is_incomplete(&self) -> impl Future<Output = bool> {
        async { false }
    }

    /// Until when no other broker will be given its partitions for lack of a lease. `None` is for ever.
    fn set_lease(&self, until: Option<Instant>);

    /// Ends once all of it has shown that it is not stuck.
    fn ping(&self) -> impl Future<Output = ()>;
}

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "broker {id} is already running{}; stop it, or give this broker another node.id",
        at.as_ref().map(|at| format!(" at {}:{}", at.host, at.port)).unwrap_or_default()
    )]
    DuplicateId { id: BrokerId, at: Option<Endpoint> },
    #[error(
        "a node's metadata is half moved into this etcd.prefix; run `shardlog cluster migrate` there again"
    )]
    Migrating,
    #[error(
        "etcd is waiting for the brokers' logs to be adopted; run `shardlog cluster adopt` for each broker, until it \
         says that it has finished"
    )]
    Adopting,
    #[error("the thread that renews the lease cannot start: {0}; check the limits on threads and open files")]
    Thread(std::io::Error),
}

pub struct ControllerService<S> {
    policy: Policy,
    mirror: Mirror<S>,
    shared: Arc<Shared>,
    membership: Membership,
    /// While this broker is the controller.
    office: Option<Office>,
    jobs: mpsc::Receiver<Job>,
    reports: mpsc::Receiver<Report>,
    /// Taken by [`Self::run`].
    outbox: Option<mpsc::Receiver<Report>>,
}

impl<S: Store> ControllerService<S> {
    /// Reads the store, and changes nothing. Waits for an etcd that cannot be reached.
    pub async fn open(store: S, policy: Policy, options: Options) -> Result<Self, ServiceError> {
        let (shared, jobs, reports, outbox) = Shared::new(policy.node_id, options, store.etcd().cloned());
        let mut service = ControllerService {
            policy,
            mirror: Mirror::new(store),
            shared: Arc::new(shared),
            membership: Membership::default(),
            office: None,
            jobs,
            reports,
            outbox: Some(outbox),
        };
        service.persist(async |it| Ok(it.mirror.refresh().await?)).await?;
        if service.mirror.view.has_met_adoption { Err(ServiceError::Adopting) } else { Ok(service) }
    }

    /// The latest image. Its cluster id is empty if the store is new.
    pub fn image(&self) -> Arc<Image> {
        Arc::new(self.mirror.view.image.clone())
    }

    pub fn handle(&self) -> ControllerHandle {
        ControllerHandle::new(self.shared.clone())
    }

    /// Registers, and plays this broker's part until `stop` completes and its partitions are handed over. Call it
    /// once, after [`Self::prepare`]. If the store fails, changes are refused and the broker runs on.
    pub async fn run<P: Plane>(
        &mut self,
        registration: Registration,
        plane: &P,
        stop: impl Future,
    ) -> Result<(), P::Error> {
        let (shared, outbox) = (self.shared.clone(), self.outbox.take().expect("it runs once"));
        self.membership.registration = registration;
        keeper::start(&shared).map_err(ServiceError::Thread)?;
        let mut applying = pin!(applying::apply_images(&shared, plane));
        let chores = async {
            tokio::join!(
                applying::pass_lease_on(&shared, plane),
                applying::confirm_deletions(&shared),
                keeper::watch_for_hangs(&shared, plane),
                keeper::compact_history(&shared),
                eviction::watch_peers(&shared),
                forwarding::send_reports(&shared, outbox),
                producer_ids::keep_stocked(&shared),
            )
        };
        let (outcome, is_applying) = tokio::select! {
            biased;
            Err(error) = self.steer() => (Err(error.into()), true),
            outcome = &mut applying => (outcome, false),
            _ = chores => unreachable!("some go on for ever"),
            _ = async { (stop.await, stopping::hand_over(&shared).await) } => (Ok(()), true),
        };
        shared.closed.send_replace(true);
        self.jobs.close();
        self.turn_jobs_away();
        // Cut short, it could leave logs open that no shard has, and so none would make durable.
        if is_applying { outcome.and(applying.await) } else { outcome }
    }

    async fn steer(&mut self) -> Result<Infallible, ServiceError> {
        let (mut renewals, mut intents) = (self.shared.renewal.subscribe(), self.shared.intent.subscribe());
        let (mut is_failing, mut has_lost_race) = (false, false);
        loop {
            match self.settle().await {
                Ok(()) => is_failing = false,
                // The view was behind, and is read afresh.
                Err(ServiceError::Store(StoreError::Conflict(_)))
                    if !std::mem::replace(&mut has_lost_race, true) =>
                {
                    continue;
                }
                Err(ServiceError::Store(error)) if self.outlasts(&error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("changes to the cluster have to wait: {error}");
                    }
                }
                Err(error) => return Err(error),
            }
            has_lost_race = false;
            self.publish();
            let is_unsettled = is_failing || self.enrolment().is_none();
            let due = if is_unsettled { Some(Instant::now() + RETRY) } else { self.next_duty() };
            tokio::select! {
                () = self.mirror.follow() => {}
                _ = renewals.changed() => {}
                _ = intents.changed() => {}
                Some(report) = self.reports.recv() => self.hear(report),
                Some(job) = self.jobs.recv() => self.serve(job).await,
                () = sleep_until(due) => {}
            }
        }
    }

    /// Does all that the store's state calls for.
    async fn settle(&mut self) -> Result<(), ServiceError> {
        self.mirror.refresh().await?;
        self.stay_registered().await?;
        self.fill_office().await?;
        Ok(self.govern().await?)
    }

    fn outlasts(&self, error: &StoreError) -> bool {
        let has_served = self.shared.status.borrow().me.is_some();
        !matches!(
            error,
            StoreError::Rewound { .. } | StoreError::Replaced { .. } | StoreError::NewerFormat(_)
        ) && (self.shared.etcd.is_some() || has_served)
    }

    fn publish(&self) {
        let (view, me) = (&self.mirror.view, self.enrolment());
        self.shared.status.send_if_modified(|status| {
            let is_news =
                self.mirror.is_current() && (view.image.revision, me) != (status.image.revision, status.me);
            if is_news {
                *status = Status { image: self.image(), me, roll: self.mirror.roll.clone() };
            }
            is_news
        });
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
