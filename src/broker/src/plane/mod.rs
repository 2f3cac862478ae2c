//! The data plane, as the control thread sees it: the shards, and the logs that they own.
//!
//! [`DataPlane::apply`] brings both in line with the metadata. A log is opened before any shard
//! routes to it, so no request ever meets a partition that is still opening.

mod balancer;
mod dirty;
mod disks;
mod gauges;
mod history;
mod lease;
mod log_dirs;
mod moves;
mod overview;
mod placements;
mod pools;
mod relocation;
mod resources;
mod throttle;
mod view;

use std::collections::HashSet;
use std::io;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

pub(crate) use balancer::Plan;
use disks::Disks;
pub(crate) use disks::{Condition, release_reserves};
use futures_util::future::join_all;
use gauges::Gauges;
pub(crate) use history::Moment;
use lease::Lease;
use log_dirs::LogDirs;
pub(crate) use log_dirs::Opened;
pub(crate) use moves::{MoveError, Placed, Wish};
pub(crate) use overview::Overview;
use placements::Placements;
use relocation::Relocations;
pub(crate) use relocation::settle as settle_relocations;
pub(crate) use resources::Resources;
use shardlog_cluster::{ControllerHandle, Image, PartitionId, Standing, Topic};
use shardlog_shards::topology::{ForbiddenCpu, Root, Topology};
use shardlog_shards::{ShardId, Shards, StartError, host, precedence};
use shardlog_wire::ErrorCode;
use throttle::Throttle;
pub(crate) use view::{MAX_NAME_BYTES, Route, View, significant};

use crate::config::Config;
use crate::connection::{self, Session};
use crate::locked;
use crate::shard::Shard;

#[derive(Debug, thiserror::Error)]
pub enum PlaneError {
    #[error(transparent)]
    Shards(#[from] StartError),
    #[error("shard.cpus {0}")]
    Cpu(#[from] ForbiddenCpu),
    #[error(transparent)]
    Reservation(#[from] pools::BadReservation),
    #[error(
        "the limit on open files is {found}, and {shards} shards need {needed}; raise it with `ulimit -n` or LimitNOFILE="
    )]
    Descriptors { found: usize, shards: usize, needed: usize },
    #[error("the file system of {} has no direct I/O; set log.io.mode=buffered, or choose another log.dirs", .0.display())]
    NoDirectIo(std::path::PathBuf),
    #[error("cannot set up the broker's threads: {0}")]
    Threads(#[from] io::Error),
    #[error("a log that was being moved between log.dirs cannot be put in its place: {0}; check the disks")]
    Relocation(io::Error),
    #[error("{0} is in more than one of log.dirs; move away the copy that is not wanted")]
    DuplicateLog(String),
    #[error("{} had failed, so this stop counts as a crash; check or replace its disk before the next start", .0.display())]
    FailedDisk(std::path::PathBuf),
    #[error(transparent)]
    Log(#[from] shardlog_log::Error),
}

pub struct DataPlane {
    shards: Shards<Shard>,
    cpus: Vec<usize>,
    resources: Arc<Resources>,
    applied: tokio::sync::Mutex<(Arc<View>, LogDirs)>,
    found_logs_lost: AtomicBool,
    /// The last view that all shards took, for those who must not wait for the next.
    shown: Mutex<Arc<View>>,
    gauges: Mutex<Gauges>,
    placements: Mutex<Placements>,
    // One of each at a time: a plan being carried out, a move, and a write of the placement file.
    balancing: Arc<tokio::sync::Mutex<()>>,
    moving: tokio::sync::Mutex<()>,
    saving: tokio::sync::Mutex<()>,
}

fn chosen_cpus(config: &Config) -> Result<Vec<usize>, PlaneError> {
    let (topology, seat) = (Topology::read(&Root::this_machine()), config.node_id.0 as usize);
    Ok(topology.choose(&config.shard_cpus, &host::allowed_cpus()?, seat)?)
}

impl DataPlane {
    /// Whether the shards that `config` asks for can be had on this machine.
    pub fn check(config: &Config) -> Result<(), PlaneError> {
        let shards = config.shard_count.unwrap_or(chosen_cpus(config)?.len());
        Ok(pools::Pools::new(&config.balancing.reserved, shards).map(drop)?)
    }

    /// Starts the shards, with no partitions. The data directories must exist and be locked.
    pub fn start(config: Arc<Config>, controller: ControllerHandle) -> Result<Self, PlaneError> {
        let chosen = chosen_cpus(&config)?;
        let cpus: Vec<_> =
            chosen.iter().copied().cycle().take(config.shard_count.unwrap_or(chosen.len())).collect();
        let resources = Arc::new(Resources::new(config, controller, &chosen, cpus.len())?);
        crate::security::keep_renewing(resources.config.clone())?;
        relocation::settle(&resources.config.log_dirs).map_err(PlaneError::Relocation)?;
        let log_dirs = LogDirs::survey(resources.clone())?;
        let view = Arc::new(View::empty(&resources.config));
        // Real-time shards on one CPU would not interrupt each other.
        let is_realtime = resources.config.shard_realtime && cpus.len() <= chosen.len();
        let shards = Shards::start(&cpus, resources.config.shard_spin, {
            let (resources, view) = (resources.clone(), view.clone());
            move |peers| {
                if is_realtime && let Err(error) = precedence::claim() {
                    tracing::debug!("shard.realtime: a shard stays an ordinary thread: {error}");
                }
                Shard::start(peers, resources.clone(), view.clone())
            }
        })?;
        Ok(Self {
            shown: view.clone().into(),
            gauges: Gauges::new(cpus.len()).into(),
            placements: Placements::load(&resources.config.log_dirs).into(),
            applied: (view, log_dirs).into(),
            found_logs_lost: false.into(),
            balancing: Arc::default(),
            moving: Default::default(),
            saving: Default::default(),
            shards,
            cpus,
            resources,
        })
    }

    pub(crate) fn view(&self) -> Arc<View> {
        locked(&self.shown).clone()
    }

    fn show(&self, view: &Arc<View>) {
        *locked(&self.shown) = view.clone();
    }

    fn gauges(&self) -> MutexGuard<'_, Gauges> {
        locked(&self.gauges)
    }

    fn placements(&self) -> MutexGuard<'_, Placements> {
        locked(&self.placements)
    }

    /// How many of this broker's replicas have yet to get into their ISR.
    pub fn replicas_behind(&self) -> usize {
        self.view().image.replicas_behind(self.resources.config.node_id)
    }

    /// The CPU of each shard.
    pub fn shard_cpus(&self) -> &[usize] {
        &self.cpus
    }

    /// Returns once every shard serves `image`, and the logs of its deletions are durably gone.
    /// A log that cannot be opened is reported, and answers with a storage error; the rest serve.
    /// Without `me`, logs are opened, and none leads or follows.
    pub async fn apply(&self, image: Arc<Image>, me: Option<Standing>) -> Result<(), PlaneError> {
        let applied = &mut *self.applied.lock().await;
        self.apply_once(applied, image.clone(), me).await?;
        let (view, log_dirs) = applied;
        let mut resigned = self.on_every_shard(|shard| async move { shard.resigned() }).await.concat();
        resigned.retain(|&id| log_dirs.condemn(view, id));
        if !resigned.is_empty() {
            self.close(&resigned, ErrorCode::KafkaStorageError).await;
            self.apply_once(applied, image, me).await?;
        }
        Ok(())
    }

    async fn apply_once(
        &self,
        (current, log_dirs): &mut (Arc<View>, LogDirs),
        image: Arc<Image>,
        me: Option<Standing>,
    ) -> Result<(), PlaneError> {
        let place = |topic: &Topic| self.placements().of(topic, self.resources.pools.of(&topic.name));
        let (view, mut changed) = current.next(image, me, &self.resources.config, place);
        let view = Arc::new(view);

        for route in current.routes().filter(|route| view.route_by_id(route.topic.id).is_none()) {
            let ids: Vec<_> = route.topic.partitions_with_ids().map(|(id, _)| id).collect();
            self.close(&ids, ErrorCode::UnknownTopicOrPartition).await;
            if !view.image.deletions.contains_key(&route.topic.id) {
                log_dirs.disown(&ids);
            }
        }
        for deletion in view.image.deletions.values() {
            log_dirs.delete(deletion, current.route_by_id(deletion.id), &view).await?;
        }
        let mut known: HashSet<_> = changed.iter().map(|route| route.topic.id).collect();
        for (route, index, opened) in log_dirs.open_missing(&view, &changed).await {
            let id = PartitionId { topic: route.topic.id, index };
            let owner = route.owner(index).expect("it is one of the route's partitions");
            changed.extend(known.insert(id.topic).then(|| route.clone()));
            self.shards.post(owner, move |shard| shard.install(id, route, opened));
        }
        self.found_logs_lost.store(log_dirs.found_logs_lost(), Ordering::Relaxed);

        let changed: Arc<[_]> = changed.into();
        self.publish(&view, &changed).await;
        *current = view.clone();
        self.show(&view);
        self.placements().keep_topics(|id| view.route_by_id(id).is_some());

        let departed = log_dirs.departed(&changed);
        self.close(&departed, ErrorCode::NotLeaderOrFollower).await;
        log_dirs.disown(&departed);
        Ok(log_dirs.clear_unclaimed(&view).await?)
    }

    async fn publish(&self, view: &Arc<View>, changed: &Arc<[Arc<Route>]>) {
        let (view, changed, now) = (view.clone(), changed.clone(), Instant::now());
        self.resources.leader_throttle.set_rate(view.config.replication.leader_rate, now);
        self.resources.follower_throttle.set_rate(view.config.replication.follower_rate, now);
        self.resources.relocations.throttle.set_rate(view.config.replication.log_move_rate, now);
        self.on_every_shard(move |shard| {
            shard.set_view(view.clone(), &changed);
            async {}
        })
        .await;
    }

    /// `code` is for those who wait on the logs. With a storage error, the partitions go on answering so.
    async fn close(&self, ids: &[PartitionId], code: ErrorCode) {
        if !ids.is_empty() {
            let ids: Arc<[_]> = ids.into();
            self.on_every_shard(move |shard| shard.close(ids.clone(), code)).await;
        }
    }

    /// Whether a log that should hold every committed record was missing, cut or unusable when it was opened.
    /// It means something only after the first [`apply`](Self::apply): later, new logs are missing too.
    pub fn found_logs_lost(&self) -> bool {
        self.found_logs_lost.load(Ordering::Relaxed)
    }

    /// Whether a log failed to open for a cause that may pass. Each [`apply`](Self::apply) tries again.
    pub async fn has_logs_to_retry(&self) -> bool {
        self.applied.lock().await.1.has_logs_to_retry()
    }

    /// Until then this broker cannot have been replaced as a leader unawares. `None` is for ever.
    pub fn set_lease(&self, until: Option<Instant>) {
        self.resources.lease.set(until);
    }

    /// Ends once every shard, and the pool that they write through, has answered.
    pub async fn ping(&self) {
        self.on_every_shard(|_| async {}).await;
        self.resources.file_pool.run(|| ()).await;
    }

    /// Hands a new connection to the shard that has the fewest, or closes it if a limit has been reached.
    pub fn adopt(&self, stream: TcpStream, listener: usize) {
        let resources = &self.resources;
        let Ok(peer) = stream.peer_addr() else { return };
        let pass = match resources.gate.admit(&self.view().config, listener, peer.ip()) {
            Ok(pass) => pass,
            Err(limit) => {
                return self.shards.post(ShardId::new(0), move |shard| {
                    shard.counters.borrow_mut().refused_connections += 1;
                    tracing::warn!("refused {peer}: too many connections for {limit}");
                });
            }
        };
        let shard = resources.emptiest_shard();
        resources.connections_on[shard.index()].fetch_add(1, Ordering::Relaxed);
        let session = Session::new(peer, listener, pass, resources);
        self.shards.post(shard, move |shard| connection::serve(shard, stream, session));
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.resources
    }

    /// Runs `work` on a shard that is not reserved, and always on the same.
    pub(crate) async fn on_common_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        work: impl FnOnce(std::rc::Rc<Shard>) -> F + Send + 'static,
    ) -> T {
        self.shards.call(self.resources.pools.all[pools::COMMON][0], work).await
    }

    /// Refuses further appends, and makes every log durable, so that the next start scans nothing.
    pub async fn stop(&self) -> Result<(), PlaneError> {
        let _no_more_images = self.applied.lock().await;
        self.resources.stopping.store(true, Ordering::Relaxed);
        let stopped = self.on_every_shard(Shard::stop).await;
        match self.resources.disks.first_failed() {
            Some(dir) => Err(PlaneError::FailedDisk(dir.to_owned())),
            None => Ok(stopped.into_iter().collect::<Result<(), _>>()?),
        }
    }

    pub(crate) async fn on_every_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        work: impl Fn(std::rc::Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Vec<T> {
        join_all(self.shards.ids().map(|shard| self.shards.call(shard, work.clone()))).await
    }
}
