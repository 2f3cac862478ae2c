//! What the parts of the service, and the handles, know of each other.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use shardlog_wire::{BrokerId, TopicId};
use tokio::sync::{Notify, Semaphore, mpsc, watch};

use super::Options;
use super::peer::Peer;
use super::producer_ids::Stock;
use super::request::{Job, Report};
use crate::record::Presence;
use crate::store::{EtcdStore, Lease};
use crate::{Image, Standing};

/// Further requests wait their turn.
const QUEUED_JOBS: usize = 64;
/// Further reports are dropped.
const QUEUED_REPORTS: usize = 256;
/// Each takes a connection.
const FORWARDED_AT_ONCE: usize = 8;
/// Without a renewal for this long, etcd counts as away.
const TOUCH: Duration = Duration::from_secs(2);
/// A plane that has not answered for this long counts as stuck.
pub(super) const STUCK: Duration = Duration::from_secs(10);

pub(super) type Roll = Arc<BTreeMap<BrokerId, Presence>>;

/// This process's registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Enrolment {
    pub standing: Standing,
    pub lease: Lease,
}

/// The store at one revision.
#[derive(Clone, Default)]
pub(super) struct Status {
    pub image: Arc<Image>,
    pub me: Option<Enrolment>,
    pub roll: Roll,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Renewal {
    pub lease: Lease,
    /// When the last request that etcd granted was sent. etcd counts from later.
    pub sent: Instant,
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Intent {
    Serve,
    HandOver,
    /// Nothing is left to hand over but the controller's office.
    Resign,
}

/// Where the controller is.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Seat {
    Here,
    At(Peer),
}

/// What this process has done as the controller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub commits: u64,
    pub failed_commits: u64,
    pub commit_time: Duration,
    pub unclean_elections: u64,
}

impl Work {
    pub(super) fn count(&mut self, is_committed: bool, took: Duration, unclean_elections: u64) {
        self.commit_time += took;
        if is_committed {
            self.commits += 1;
            self.unclean_elections += unclean_elections;
        } else {
            self.failed_commits += 1;
        }
    }
}

pub(super) struct Shared {
    pub id: BrokerId,
    pub options: Options,
    pub token: String,
    /// `None` on a single node.
    pub etcd: Option<EtcdStore>,
    /// The control thread's.
    pub runtime: tokio::runtime::Handle,

    /// The latest that is known.
    pub status: watch::Sender<Status>,
    /// The latest that the plane serves.
    pub applied: watch::Sender<Status>,
    pub renewal: watch::Sender<Option<Renewal>>,
    pub renew_now: Notify,
    pub last_ping: Mutex<Instant>,
    pub intent: watch::Sender<Intent>,
    pub closed: watch::Sender<bool>,

    pub jobs: mpsc::Sender<Job>,
    /// For this broker as the controller.
    pub reports: mpsc::Sender<Report>,
    /// From this broker's shards.
    pub outbox: mpsc::Sender<Report>,
    pub forwarding: Semaphore,
    pub producer_ids: Stock,
    pub leases_lost: AtomicU64,
    work: Mutex<Work>,
}

impl Shared {
    /// With the other ends of `jobs`, `reports` and `outbox`.
    pub fn new(
        id: BrokerId,
        options: Options,
        etcd: Option<EtcdStore>,
    ) -> (Shared, mpsc::Receiver<Job>, mpsc::Receiver<Report>, mpsc::Receiver<Report>) {
        let (jobs, reports, outbox) =
            (mpsc::channel(QUEUED_JOBS), mpsc::channel(QUEUED_REPORTS), mpsc::channel(QUEUED_REPORTS));
        let shared = Shared {
            id,
            options,
            token: TopicId::random().to_string(),
            etcd,
            runtime: tokio::runtime::Handle::current(),
            status: watch::Sender::default(),
            applied: watch::Sender::default(),
            renewal: watch::Sender::default(),
            renew_now: Notify::new(),
            last_ping: Instant::now().into(),
            intent: watch::Sender::new(Intent::Serve),
            closed: watch::Sender::default(),
            jobs: jobs.0,
            reports: reports.0,
            outbox: outbox.0,
            forwarding: Semaphore::new(FORWARDED_AT_ONCE),
            producer_ids: Stock::default(),
            leases_lost: AtomicU64::new(0),
            work: Mutex::default(),
        };
        (shared, jobs.1, reports.1, outbox.1)
    }

    pub fn peer(&self, image: &Image, roll: &Roll, broker: BrokerId) -> Option<Peer> {
        let endpoint = image.brokers.get(&broker)?.endpoints.get(&self.options.listener)?.clone();
        Some(Peer { endpoint, token: roll.get(&broker)?.token.clone() })
    }

    pub fn seat(&self, status: &Status) -> Option<Seat> {
        match status.image.controller? {
            controller if controller == self.id => status.me.map(|_| Seat::Here),
            controller => self.peer(&status.image, &status.roll, controller).map(Seat::At),
        }
    }

    pub fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().expect("a panic stops the process")
    }

    /// Whether the store has answered lately.
    pub fn is_in_touch(&self) -> bool {
        self.etcd.is_none() || self.renewal.borrow().is_some_and(|renewal| renewal.sent.elapsed() < TOUCH)
    }

    pub fn is_stuck(&self) -> bool {
        self.etcd.is_some() && self.last_ping.lock().expect("a panic stops the process").elapsed() > STUCK
    }

    pub async fn until_closed(&self) {
        until(&self.closed, |&closed| closed.then_some(())).await;
    }
}

/// Waits until `pick` finds something in the watched value.
pub(super) async fn until<V, T>(value: &watch::Sender<V>, mut pick: impl FnMut(&V) -> Option<T>) -> T {
    let mut changes = value.subscribe();
    loop {
        if let Some(found) = pick(&changes.borrow_and_update()) {
            return found;
        }
        changes.changed().await.expect("the sender is borrowed");
    }
}
