//! The data plane, as the control thread sees it: the shards, and the logs that they own.
//!
//! [`DataPlane::apply`] brings both in line with the metadata. A log is opened before any shard
//! routes to it, so no request ever meets a partition that is still opening.

mod log_dirs;
mod resources;
mod view;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use log_dirs::LogDirs;
pub(crate) use log_dirs::Opened;
pub(crate) use resources::Resources;
use shardlog_cluster::{ControllerHandle, Image, PartitionId};
use shardlog_shards::{ShardId, Shards, StartError, host};
pub(crate) use view::{MAX_NAME_BYTES, Route, View, significant};

use crate::config::Config;
use crate::connection::{self, Session};
use crate::shard::{Shard, ShardStats};

#[derive(Debug, thiserror::Error)]
pub enum PlaneError {
    #[error(transparent)]
    Shards(#[from] StartError),
    #[error("shard.cpus names CPU {cpu}, but this process may use only {allowed:?}; choose among those")]
    Cpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "the limit on open files is {found}, and {shards} shards need {needed}; raise it with `ulimit -n` or LimitNOFILE="
    )]
    Descriptors { found: usize, shards: usize, needed: usize },
    #[error("cannot set up the broker's threads: {0}")]
    Threads(#[from] io::Error),
    #[error("{0} is in more than one of log.dirs; move away the copy that is not wanted")]
    DuplicateLog(String),
    #[error(transparent)]
    Log(#[from] shardlog_log::Error),
}

pub struct DataPlane {
    shards: Shards<Shard>,
    cpus: Vec<usize>,
    resources: Arc<Resources>,
    applied: tokio::sync::Mutex<(Arc<View>, LogDirs)>,
}

impl DataPlane {
    /// Starts the shards, with no partitions. The data directories must exist and be locked.
    pub fn start(config: Arc<Config>, controller: ControllerHandle) -> Result<Self, PlaneError> {
        let allowed = host::allowed_cpus()?;
        let chosen = config.shard_cpus.clone().unwrap_or_else(|| allowed.clone());
        if let Some(&cpu) = chosen.iter().find(|cpu| !allowed.contains(cpu)) {
            return Err(PlaneError::Cpu { cpu, allowed });
        }
        let cpus: Vec<_> =
            chosen.iter().copied().cycle().take(config.shard_count.unwrap_or(chosen.len())).collect();
        let resources = Arc::new(Resources::new(config, controller, &chosen, cpus.len())?);
        let log_dirs = LogDirs::survey(resources.clone())?;
        let view = Arc::new(View::empty(&resources.config));
        let shards = Shards::start(&cpus, {
            let (resources, view) = (resources.clone(), view.clone());
            move |peers| Shard::start(peers, resources.clone(), view.clone())
        })?;
        Ok(Self { shards, cpus, resources, applied: (view, log_dirs).into() })
    }

    /// The CPU of each shard.
    pub fn shard_cpus(&self) -> &[usize] {
        &self.cpus
    }

    /// Returns once every shard serves `image`, and the logs of its deletions are durably gone.
    /// A log that cannot be opened is reported, and answers with a storage error; the rest serve.
    pub async fn apply(&self, image: Arc<Image>) -> Result<(), PlaneError> {
        let (current, log_dirs) = &mut *self.applied.lock().await;
        let (view, changed) = current.next(image, &self.resources.config, self.cpus.len());
        let (view, changed): (_, Arc<[_]>) = (Arc::new(view), changed.into());

        for deletion in view.image.deletions.values() {
            if let Some(route) = current.route_by_id(deletion.id) {
                self.on_every_shard({
                    let route = route.clone();
                    move |shard| shard.close_topic(route.clone())
                })
                .await;
            }
            log_dirs.delete(deletion, current.route_by_id(deletion.id), &view).await?;
        }
        for (route, index, opened) in log_dirs.open_missing(&view, &changed).await {
            let id = PartitionId { topic: route.topic.id, index };
            let owner = route.owner(index).expect("it is one of the route's partitions");
            self.shards.post(owner, move |shard| shard.install(id, route, opened));
        }
        log_dirs.set_strays_aside().await?;
        let published = view.clone();
        self.on_every_shard(move |shard| {
            shard.set_view(published.clone(), &changed);
            async {}
        })
        .await;
        *current = view;
        Ok(())
    }

    /// Hands a new connection to the shard that has the fewest, or closes it if descriptors are short.
    pub fn adopt(&self, stream: TcpStream, listener: usize) {
        let resources = &self.resources;
        let Ok(peer) = stream.peer_addr() else { return };
        let Some(permit) = resources.connections.try_take(1) else {
            return self.shards.post(ShardId::new(0), move |shard| {
                shard.complain(format_args!(
                    "refused {peer}: too many connections for the limit on open files"
                ));
            });
        };
        let load = |shard: &ShardId| resources.connections_on[shard.index()].load(Ordering::Relaxed);
        let shard = self.shards.ids().min_by_key(load).expect("there is a shard");
        resources.connections_on[shard.index()].fetch_add(1, Ordering::Relaxed);
        let session = Session::new(peer, listener, permit, resources);
        self.shards.post(shard, move |shard| connection::serve(shard, stream, session));
    }

    /// What counts against `group.coordinator.max.bytes`.
    pub fn group_memory_bytes(&self) -> usize {
        self.resources.group_memory.used_bytes()
    }

    /// By shard.
    pub async fn stats(&self) -> Vec<ShardStats> {
        self.on_every_shard(|shard| async move { shard.stats() }).await
    }

    /// Refuses further appends, and makes every log durable, so that the next start scans nothing.
    pub async fn stop(&self) -> Result<(), PlaneError> {
        let _no_more_images = self.applied.lock().await;
        self.resources.stopping.store(true, Ordering::Relaxed);
        Ok(self.on_every_shard(Shard::stop).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn on_every_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        work: impl Fn(std::rc::Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Vec<T> {
        join_all(self.shards.ids().map(|shard| self.shards.call(shard, work.clone()))).await
    }
}
