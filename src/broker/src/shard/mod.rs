//! One shard's state: its replicas, its connections, and its view of the metadata.
//!
//! Only the shard's own tasks touch it, so it needs no lock; none holds a borrow across an await.
//! The modules here each add the methods of one job.

mod accounts;
mod acks;
mod admission;
mod append;
mod cleaner;
mod damage;
mod follow;
mod headroom;
mod links;
mod maintenance;
mod moving;
mod peer;
mod questions;
mod read;
mod readers;
mod refusals;
mod relocating;
mod replica;
mod reports;
mod role;
mod stats;
mod usage;
mod write;
mod write_behind;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use append::Append;
pub(crate) use append::{Acks, Sender};
use foldhash::{HashMap, HashSet};
pub(crate) use links::Link;
use links::{Outcome, Ticket};
pub(crate) use moving::MOVED;
pub(crate) use peer::Peer;
pub(crate) use questions::{Addressed, Asked};
use read::Awaited;
pub(crate) use read::{Answer, Moment, Part, Payload, Query, Want};
pub(crate) use readers::{Follower, Reader, Whereabouts};
pub(crate) use refusals::Refusals;
pub(crate) use replica::Replica;
use shardlog_cluster::PartitionId;
use shardlog_shards::{Budget, Peers, ShardId, task};
use shardlog_wire::{BrokerId, ErrorCode, TopicId};
use slab::Slab;
pub use stats::ShardStats;
pub(crate) use usage::{Sample, weight};

use crate::coordinators::{self, Hosts};
use crate::groups::Groups;
use crate::plane::{Opened, Resources, Route, View};
use crate::traffic::Ledger;
use crate::transactions::{Couriers, Transactions};

/// How many a loop over all of them looks at before the shard's other work gets a turn.
const REPLICAS_PER_TURN: usize = 256;

/// Behind an `Rc`, so that taking it touches no count that other shards share.
pub(crate) type LocalView = Rc<Arc<View>>;

pub(crate) type LocalRoute = Rc<Arc<Route>>;

pub(crate) struct Shard {
    pub peers: Rc<Peers<Shard>>,
    pub resources: Arc<Resources>,
    /// For frames that are arriving.
    pub frames: Budget,
    pub counters: RefCell<ShardStats>,
    pub ledger: RefCell<Ledger>,
    pub groups: Hosts<Groups>,
    pub transactions: Hosts<Transactions>,
    pub couriers: Couriers,
    /// When one of its connections last sent a Produce request.
    pub produced_at_ms: Cell<i64>,
    /// Idle connections on which scrapes ask leaders where their partitions end.
    pub lag_peers: RefCell<HashMap<BrokerId, Peer>>,
    view: RefCell<LocalView>,
    /// Those of the view that producers have named, behind an `Rc` for the same reason.
    routes: RefCell<HashMap<TopicId, LocalRoute>>,
    replicas: RefCell<HashMap<PartitionId, Box<Replica>>>,
    /// Partitions whose logs did not open, or are on a disk that has failed.
    offline: RefCell<HashSet<PartitionId>>,
    links: RefCell<Slab<Rc<Link>>>,
    appends: append::State,
    writes: write::State,
    acks: acks::State,
    follows: follow::State,
    reports: reports::State,
    reads: read::State,
    write_behind: write_behind::State,
    headroom: headroom::State,
    checkpoints: maintenance::State,
    damage: damage::State,
    moves: moving::State,
    usage: usage::State,
}

impl Shard {
    pub fn start(peers: Rc<Peers<Self>>, resources: Arc<Resources>, view: Arc<View>) -> Rc<Self> {
        let shard = Rc::new(Self {
            frames: Budget::new(resources.request_bytes_per_shard),
            counters: RefCell::default(),
            ledger: RefCell::default(),
            groups: Hosts::default(),
            transactions: Hosts::default(),
            couriers: Couriers::default(),
            produced_at_ms: Cell::new(0),
            lag_peers: RefCell::default(),
            view: RefCell::new(view.into()),
            routes: RefCell::default(),
            replicas: RefCell::default(),
            offline: RefCell::default(),
            links: RefCell::default(),
            appends: append::State::new(peers.ids().len()),
            writes: write::State::new(resources.config.direct_cache_bytes.unwrap_or(0)),
            acks: acks::State::default(),
            follows: follow::State::default(),
            reports: reports::State::default(),
            reads: read::State::new(resources.ranges_per_shard),
            write_behind: write_behind::State::default(),
            headroom: headroom::State::default(),
            checkpoints: maintenance::State::default(),
            damage: damage::State::default(),
            moves: moving::State::default(),
            usage: usage::State::default(),
            peers,
            resources,
        });
        task::spawn(shard.clone().end_turns());
        task::spawn(shard.clone().write_behind());
        task::spawn(shard.clone().sweep_links());
        task::spawn(shard.clone().time_acks());
        task::spawn(shard.clone().keep_reporting());
        task::spawn(shard.clone().keep_watching_followers());
        shard.start_maintenance();
        shard
    }

    #[inline]
    pub fn id(&self) -> ShardId {
        self.peers.id()
    }

    #[inline]
    pub fn view(&self) -> LocalView {
        self.view.borrow().clone()
    }

    /// `route` must be of the present view.
    pub fn local_route(&self, route: &Arc<Route>) -> LocalRoute {
        self.routes.borrow_mut().entry(route.topic.id).or_insert_with(|| route.clone().into()).clone()
    }

    fn replace_view(&self, view: Arc<View>) -> LocalView {
        self.routes.borrow_mut().clear();
        self.view.replace(view.into())
    }

    /// Serves by `view` from now on. The logs that it places here have been installed.
    pub fn set_view(self: &Rc<Self>, view: Arc<View>, changed: &[Arc<Route>]) {
        let (old, now) = (self.replace_view(view), Instant::now());
        for route in changed {
            for id in route.partitions_on(self.id()) {
                _ = self.with_replica(id, |replica| {
                    replica.log.set_config(route.log_config.clone());
                    replica.route = route.clone();
                    self.assume_role(replica, now);
                });
            }
        }
        self.retire_fetchers();
        self.reports.due.raise();
        if old.topics_version != self.view().topics_version {
            self.forget_deleted_topics();
        }
        coordinators::follow_view(self, &old);
    }

    pub fn install(self: &Rc<Self>, id: PartitionId, route: Arc<Route>, opened: Opened) {
        let Ok((log, recovery)) = opened else {
            self.offline.borrow_mut().insert(id);
            return;
        };
        self.offline.borrow_mut().remove(&id);
        self.counters.borrow_mut().recovery_scanned_bytes += recovery.scanned_bytes;
        if log.is_dirty() {
            self.checkpoints.request(id);
        }
        self.replicas.borrow_mut().insert(id, Box::new(Replica::new(id, route, log)));
        if recovery.is_suspect {
            task::spawn(self.clone().check_suspect(id));
        }
    }

    /// Closes those of the logs that are on this shard, once no job is at work on their files.
    pub async fn close(self: Rc<Self>, ids: Arc<[PartitionId]>, code: ErrorCode) {
        let (mut closed, is_offline) = (Vec::new(), code == ErrorCode::KafkaStorageError);
        for &id in &*ids {
            if !is_offline {
                self.offline.borrow_mut().remove(&id);
            }
            let Ok(_turn) = self.quiesce(id).await else { continue };
            if let Some(mut replica) = self.replicas.borrow_mut().remove(&id) {
                self.fail_waiters(&mut replica, code, |_| true);
                self.fail_held(&mut replica, code);
                self.end_admissions(&mut replica, code);
                self.forget_dirty(&mut replica, u64::MAX);
                self.wake_readers(&replica, Awaited::Anything, u64::MAX);
                self.unfollow(&mut replica);
                self.forget_damage(&replica);
                self.reports.replicated.borrow_mut().remove(&id);
                self.offline.borrow_mut().extend(is_offline.then_some(id));
                closed.push(replica);
            }
        }
        self.retire_fetchers();
        self.prune_write_behind();
        self.reports.due.raise();
        self.resources.file_pool.run(move || drop(closed)).await;
    }

    /// Runs `work` on a replica of this shard. `work` must not call this again.
    #[inline]
    pub fn with_replica<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut Replica) -> T,
    ) -> Result<T, ErrorCode> {
        match self.replicas.borrow_mut().get_mut(&id) {
            Some(replica) => Ok(work(replica)),
            None => Err(self.why_missing(id)),
        }
    }

    fn why_missing(&self, id: PartitionId) -> ErrorCode {
        let (view, me) = (self.view.borrow(), self.resources.config.node_id);
        match view.route_by_id(id.topic).and_then(|route| route.topic.partition(id.index)) {
            _ if self.expects(id) || self.owner(id) != self.id() => MOVED,
            _ if self.offline.borrow().contains(&id) => ErrorCode::KafkaStorageError,
            Some(partition) if !partition.replicas.contains(&me) => ErrorCode::NotLeaderOrFollower,
            _ => ErrorCode::UnknownTopicOrPartition,
        }
    }

    /// What `pick` makes of each replica that there is now. Takes turns, as there may be many.
    pub async fn survey<T>(&self, mut pick: impl FnMut(&mut Replica) -> Option<T>) -> Vec<T> {
        let ids: Vec<_> = self.replicas.borrow().keys().copied().collect();
        let mut picked = Vec::new();
        for some in ids.chunks(REPLICAS_PER_TURN) {
            picked.extend(some.iter().filter_map(|&id| self.with_replica(id, &mut pick).ok().flatten()));
            task::next_turn().await;
        }
        picked
    }

    /// Acts on a log's error, and gives the client's code for it. Does not return if no disk is left.
    pub fn storage_error(&self, error: &shardlog_log::Error) -> ErrorCode {
        if error.is_disk_failure() {
            self.resources.disks.fail(&self.resources.storage, error);
        } else if error.is_damage() {
            self.note_damage(error);
        }
        self.counters.borrow_mut().storage_errors += 1;
        tracing::warn!(target: "shardlog_log", "{error}");
        ErrorCode::KafkaStorageError
    }
}

/// After a failed sync nothing may be acknowledged, and only recovery can tell what the disk holds.
pub(crate) fn fatal(error: &shardlog_log::Error) -> ! {
    tracing::error!("stopping: {error}");
    crate::logging::flush();
    std::process::exit(1)
}
