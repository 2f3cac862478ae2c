//! Which data directory holds each partition; opening, deleting and setting aside their logs.
//!
//! Runs on the control thread, with the disk work on the file pool. A log is deleted only on a
//! recorded deletion of its topic id or a recorded reassignment, never for being absent from the metadata.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use shardlog_cluster::{Deletion, PartitionId};
use shardlog_log::{Directory, DirectoryName, Disk, Error, LocalDisk, Log, Recovery, Storage};
use shardlog_wire::{TopicId, now_ms};

use super::{Condition, PlaneError, Resources, Route, View};

/// Few enough to leave the file pool threads for partitions that are serving.
const OPENS_AT_ONCE: usize = 4;
const OPENS_PER_JOB: usize = 32;
const TICK: Duration = Duration::from_secs(1);

pub(crate) type Opened = Result<(Log, Recovery), Error>;

pub(super) struct LogDirs {
    resources: Arc<Resources>,
    /// The directories found at start-up that no topic has claimed yet, by name and index.
    unclaimed: HashMap<(String, i32), Arc<Directory>>,
    hosted: HashMap<PartitionId, Arc<Directory>>,
    /// Those that failed to open for a cause that may pass.
    to_retry: BTreeSet<PartitionId>,
    /// Those that will never open as they are.
    damaged: BTreeSet<PartitionId>,
    found_logs_lost: bool,
}

impl LogDirs {
    pub fn survey(resources: Arc<Resources>) -> Result<Self, PlaneError> {
        let mut unclaimed = HashMap::new();
        for data_dir in &resources.config.log_dirs {
            let listing = LocalDisk.list(data_dir).map_err(|cause| Error::Io {
                action: "list",
                path: data_dir.clone(),
                cause,
            })?;
            for (name, _) in listing {
                match DirectoryName::parse(&name) {
                    DirectoryName::Partition { topic, index } => {
                        let directory = Directory::new(resources.storage.clone(), data_dir, topic, index);
                        if unclaimed.insert((topic.to_owned(), index), directory).is_some() {
                            return Err(PlaneError::DuplicateLog(name));
                        }
                    }
                    DirectoryName::Deleted => remove(&resources, vec![data_dir.join(name)]),
                    DirectoryName::Other => {}
                }
            }
        }
        Ok(Self {
            resources,
            unclaimed,
            hosted: HashMap::new(),
            to_retry: BTreeSet::new(),
            damaged: BTreeSet::new(),
            found_logs_lost: false,
        })
    }

    /// Durably frees the names of a deleted topic's logs, which no shard may have open, and removes
    /// them after the topic's delay.
    pub async fn delete(
        &mut self,
        deletion: &Deletion,
        route: Option<&Arc<Route>>,
        view: &View,
    ) -> Result<(), Error> {
        let (id, name_reused) = (deletion.id, view.route(&deletion.name).is_some());
        let (mut certain, mut candidates) = (Vec::new(), Vec::new());
        for index in 0..deletion.partitions {
            let partition = PartitionId { topic: id, index };
            self.to_retry.remove(&partition);
            self.damaged.remove(&partition);
            // What is left on a disk that has failed is a stray, should that ever work again.
            certain.extend(self.hosted.remove(&partition).filter(|it| !self.has_failed(it)));
            candidates.extend(self.unclaimed.remove_entry(&(deletion.name.to_string(), index)));
        }
        if certain.is_empty() && candidates.is_empty() {
            return Ok(());
        }
        let storage = self.resources.storage.clone();
        let job = move || {
            let mut others = Vec::new();
            for (key, directory) in candidates {
                match directory.topic_id()? {
                    Some(found) if found != id => others.push((key, directory)),
                    // It may belong to either topic: neither serve it nor destroy it.
                    None if name_reused => set_aside(&directory)?,
                    _ => certain.push(directory),
                }
            }
            Ok::<_, Error>((mark_deleted(&storage, &certain)?, others))
        };
        let (renamed, others) = self.resources.file_pool.run(job).await?;
        self.unclaimed.extend(others);
        self.remove_after(route.map_or(Duration::ZERO, |route| route.config.file_delete_delay), renamed);
        Ok(())
    }

    fn remove_after(&self, delay: Duration, renamed: Vec<PathBuf>) {
        let resources = self.resources.clone();
        tokio::spawn(async move {
            let began = Instant::now();
            while began.elapsed() < delay && !resources.disks.is_any_short() {
                tokio::time::sleep(delay.saturating_sub(began.elapsed()).min(TICK)).await;
            }
            remove(&resources, renamed);
        });
    }

    /// The hosted partitions of these topics that are no longer assigned to this broker.
    pub fn departed(&self, routes: &[Arc<Route>]) -> Vec<PartitionId> {
        let me = self.resources.config.node_id;
        let all = routes.iter().flat_map(|route| route.topic.partitions_with_ids());
        all.filter(|(id, it)| !it.replicas.contains(&me) && self.hosted.contains_key(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// Leaves closed logs to be dealt with as those found at start-up are.
    pub fn disown(&mut self, ids: &[PartitionId]) {
        for id in ids {
            self.to_retry.remove(id);
            self.damaged.remove(id);
            let Some(directory) = self.hosted.remove(id) else { continue };
            let name = directory.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            if let DirectoryName::Partition { topic, index } = DirectoryName::parse(&name) {
                self.unclaimed.insert((topic.to_owned(), index), directory);
            }
        }
    }

    pub fn directory_of(&self, id: PartitionId) -> Option<Arc<Directory>> {
        self.hosted.get(&id).cloned()
    }

    /// A log has moved to another data directory, and left `trash` behind.
    pub fn replace(&mut self, id: PartitionId, successor: Arc<Directory>, trash: PathBuf) {
        self.hosted.insert(id, successor);
        // Fetches may still be sending from it.
        self.remove_after(Duration::from_secs(5), vec![trash]);
    }

    pub fn found_logs_lost(&self) -> bool {
        self.found_logs_lost
    }

    pub fn has_logs_to_retry(&self) -> bool {
        !self.to_retry.is_empty()
    }

    fn has_failed(&self, log: &Directory) -> bool {
        self.resources.disks.condition_of(log) == Condition::Failed
    }

    /// The partitions in the data directories that have failed. None is opened again.
    pub fn give_up_failed(&mut self) -> Vec<PartitionId> {
        let ids = Vec::from_iter(self.hosted.iter().filter(|(_, it)| self.has_failed(it)).map(|(&id, _)| id));
        for id in &ids {
            self.to_retry.remove(id);
            self.damaged.remove(id);
        }
        ids
    }

    /// Has a damaged log replaced at the next opening, if it can be. The caller must then close it first.
    pub fn condemn(&mut self, view: &View, id: PartitionId) -> bool {
        can_be_copied(view, id)
            && self.hosted.get(&id).is_some_and(|it| !self.has_failed(it))
            && self.damaged.insert(id)
    }

    /// Sets aside the damaged logs that can be copied from their leaders, to be opened afresh.
    async fn replace_damaged(&mut self, view: &View) {
        for id in Vec::from_iter(self.damaged.extract_if(.., |&id| can_be_copied(view, id))) {
            // Jobs that still have the old handle must keep off the new log's files.
            let directory = self.hosted[&id].clone();
            self.hosted.insert(id, Arc::new(directory.twin()));
            let path = directory.path().display().to_string();
            match self.resources.file_pool.run(move || directory.set_aside()).await {
                Ok(kept) => {
                    tracing::warn!("{path} is copied afresh; the damaged log is kept as {}", kept.display())
                }
                Err(error) => tracing::error!("{error}"),
            }
            self.to_retry.insert(id);
        }
    }

    /// Opens or creates the logs that this broker should have of the `changed` topics, and lacks.
    pub async fn open_missing(
        &mut self,
        view: &View,
        changed: &[Arc<Route>],
    ) -> Vec<(Arc<Route>, i32, Opened)> {
        self.replace_damaged(view).await;
        let mut wanted = Vec::new();
        for id in std::mem::take(&mut self.to_retry) {
            wanted.extend(
                view.route_by_id(id.topic).map(|route| (route.clone(), id.index, self.hosted[&id].clone())),
            );
        }
        let config = self.resources.config.clone();
        let mut loads = None;
        for route in changed {
            for (id, partition) in route.topic.partitions_with_ids() {
                if partition.replicas.contains(&config.node_id) && !self.hosted.contains_key(&id) {
                    let found = self.unclaimed.remove(&(route.topic.name.to_string(), id.index));
                    let directory = found.unwrap_or_else(|| {
                        self.place(route, id.index, loads.get_or_insert_with(|| self.loads()))
                    });
                    self.hosted.insert(id, directory.clone());
                    wanted.push((route.clone(), id.index, directory));
                }
            }
        }
        let pool = &self.resources.file_pool;
        let jobs: Vec<Vec<_>> =
            wanted.chunks(OPENS_PER_JOB.min(wanted.len() / OPENS_AT_ONCE + 1)).map(<[_]>::to_vec).collect();
        let open_all = |job: Vec<(Arc<Route>, i32, Arc<Directory>)>| {
            let open_one = |(route, index, directory): (Arc<Route>, _, _)| {
                let (opened, is_whole) = open(directory, &route);
                ((route.clone(), index, opened), is_whole)
            };
            pool.run(move || job.into_iter().map(open_one).collect::<Vec<_>>())
        };
        let opened: Vec<_> = stream::iter(jobs).map(open_all).buffer_unordered(OPENS_AT_ONCE).concat().await;
        let (opened, are_whole): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        for ((route, index, outcome), is_whole) in opened.iter().zip(are_whole) {
            let (name, partition) = (&route.topic.name, &route.topic.partitions[*index as usize]);
            let is_holder =
                partition.isr.iter().chain(&*partition.eligible).any(|it| it.broker == config.node_id);
            if is_holder && !is_whole {
                self.found_logs_lost = true;
                if view.me.is_none() && outcome.is_ok() {
                    tracing::warn!("the log of {name}-{index} was missing, in whole or in part");
                }
            }
            match outcome {
                Ok(_) => {}
                Err(error @ Error::Damaged { .. }) => {
                    tracing::error!(
                        "{name}-{index} is offline: {error}; unless another replica can lead, restore the file, or \
                         remove shardlog.checkpoint beside it to have the log cut at the damage, and restart"
                    );
                    self.damaged.insert(PartitionId { topic: route.topic.id, index: *index });
                }
                Err(error @ Error::Fatal { .. }) => crate::shard::fatal(error),
                Err(error) => {
                    tracing::error!("{name}-{index} is offline: {error}");
                    self.to_retry.insert(PartitionId { topic: route.topic.id, index: *index });
                }
            }
        }
        opened
    }

    /// The number of partitions in each data directory.
    fn loads(&self) -> Vec<usize> {
        let all = || self.hosted.values().chain(self.unclaimed.values());
        let load = |data_dir: &PathBuf| all().filter(|directory| directory.data_dir() == data_dir).count();
        match &self.resources.config.log_dirs[..] {
            [_] => vec![0],
            several => several.iter().map(load).collect(),
        }
    }

    /// A directory for a new log, where there are the fewest, of those that have room.
    fn place(&self, route: &Route, index: i32, loads: &mut [usize]) -> Arc<Directory> {
        let choices = loads.iter_mut().zip(&self.resources.config.log_dirs);
        let best = choices.min_by_key(|(load, dir)| (self.resources.disks.condition(dir), **load));
        let (load, data_dir) = best.expect("there is a data directory");
        *load += 1;
        Directory::new(self.resources.storage.clone(), data_dir, &route.topic.name, index)
    }

    /// Deletes the unclaimed logs that a reassignment took from this broker. Renames the others, so that they
    /// are kept, and their names are free.
    pub async fn clear_unclaimed(&mut self, view: &View) -> Result<(), Error> {
        let unclaimed = std::mem::take(&mut self.unclaimed);
        if unclaimed.is_empty() {
            return Ok(());
        }
        let (me, storage, mut delay) = (view.config.node_id, self.resources.storage.clone(), Duration::ZERO);
        let mut left = |name: &str, index| {
            let route = view.route(name)?;
            delay = delay.max(route.config.file_delete_delay);
            route.topic.partition(index)?.former.contains(&me).then_some(route.topic.id)
        };
        let logs: Vec<_> =
            unclaimed.into_iter().map(|((name, index), it)| (it, left(&name, index))).collect();
        let job = move || {
            let mut reassigned = Vec::new();
            for (directory, left) in logs {
                match directory.topic_id() {
                    Ok(Some(id)) if Some(id) == left => reassigned.push(directory),
                    Ok(Some(_)) => set_aside(&directory)?,
                    _ => {}
                }
            }
            mark_deleted(&storage, &reassigned)
        };
        let renamed = self.resources.file_pool.run(job).await?;
        self.remove_after(delay, renamed);
        Ok(())
    }
}

/// Whether a live leader has all that is committed, and nobody counts on this broker to have it.
fn can_be_copied(view: &View, id: PartitionId) -> bool {
    let (Some(me), Some(partition)) = (view.me, view.image.partition(id)) else { return false };
    let holds_all = |broker| {
        let is_live = view.image.brokers.contains_key(&broker);
        is_live && partition.holders().any(|it| it.broker == broker && !view.image.is_stale(it))
    };
    partition.leader.is_some_and(holds_all) && !holds_all(me.broker)
}

/// Durably frees the names of logs, and returns their new paths. Blocks.
fn mark_deleted(storage: &Storage, directories: &[Arc<Directory>]) -> Result<Vec<PathBuf>, Error> {
    let existing = directories.iter().filter(|directory| directory.path().exists());
    let renamed = existing.map(|directory| directory.mark_deleted()).collect::<Result<Vec<_>, _>>()?;
    let data_dirs: BTreeSet<_> = directories.iter().map(|directory| directory.data_dir()).collect();
    data_dirs.into_iter().try_for_each(|data_dir| storage.sync_dir(data_dir)).map(|()| renamed)
}

/// Also tells whether the log was all there. Blocks.
fn open(directory: Arc<Directory>, route: &Route) -> (Opened, bool) {
    match claim(&directory, route.topic.id) {
        Ok(existed) => {
            let opened = recover(directory, route);
            let is_whole = existed && opened.as_ref().is_ok_and(|(_, recovery)| recovery.cut_bytes == 0);
            (opened, is_whole)
        }
        Err(error) => (Err(error), false),
    }
}

/// Makes sure of a directory that records the topic's id, and returns whether there was one. Blocks.
fn claim(directory: &Directory, id: TopicId) -> Result<bool, Error> {
    match directory.topic_id()? {
        Some(found) if found == id => return Ok(true),
        Some(_) => {
            set_aside(&directory.twin())?;
            directory.create(id)?;
        }
        None if directory.path().exists() => directory.set_topic_id(id)?,
        None => directory.create(id)?,
    }
    Ok(false)
}

/// Blocks.
fn recover(directory: Arc<Directory>, route: &Route) -> Opened {
    let config = &route.config;
    let (mut log, recovery) = Log::open(directory, route.log_config.clone(), now_ms())?;
    // All that was recovered counts as durable, so where the topic asks for syncs it needs one.
    if (config.flush_messages.is_some() || config.flush_interval.is_some())
        && log.synced() < log.written().offset
    {
        log.flushed(log.flush().run()?);
    }
    Ok((log, recovery))
}

/// Blocks.
fn set_aside(directory: &Directory) -> Result<(), Error> {
    let renamed = directory.set_aside()?;
    tracing::warn!(
        "{} is no log that this broker should have; kept as {}",
        directory.path().display(),
        renamed.display()
    );
    Ok(())
}

fn remove(resources: &Resources, paths: Vec<PathBuf>) {
    let storage = resources.storage.clone();
    resources.background_pool.detach(move || {
        for error in paths.iter().filter_map(|path| storage.remove(path).err()) {
            tracing::warn!("{error}");
        }
    });
}
