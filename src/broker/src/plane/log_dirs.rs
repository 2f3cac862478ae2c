//! Which data directory holds each partition; opening, deleting and setting aside their logs.
//!
//! Runs on the control thread, with the disk work on the file pool. A log is deleted only on a
//! recorded deletion of its topic id, never for being absent from the metadata.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use shardlog_cluster::{Deletion, PartitionId};
use shardlog_log::{Directory, DirectoryName, Disk, Error, LocalDisk, Log, Recovery};
use shardlog_wire::now_ms;

use super::{PlaneError, Resources, Route, View};

/// Few enough to leave the file pool threads for partitions that are serving.
const OPENS_AT_ONCE: usize = 4;
const OPENS_PER_JOB: usize = 32;

pub(crate) type Opened = Result<(Log, Recovery), Error>;

pub(super) struct LogDirs {
    resources: Arc<Resources>,
    /// The directories found at start-up that no topic has claimed yet, by name and index.
    unclaimed: HashMap<(String, i32), Arc<Directory>>,
    hosted: HashMap<PartitionId, Arc<Directory>>,
    /// Those that failed to open for a cause that may pass.
    to_retry: BTreeSet<PartitionId>,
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
        Ok(Self { resources, unclaimed, hosted: HashMap::new(), to_retry: BTreeSet::new() })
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
            certain.extend(self.hosted.remove(&partition));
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
            let existing = certain.iter().filter(|directory| directory.path().exists());
            let renamed =
                existing.map(|directory| directory.mark_deleted()).collect::<Result<Vec<_>, _>>()?;
            let data_dirs: BTreeSet<_> = certain.iter().map(|directory| directory.data_dir()).collect();
            data_dirs.into_iter().try_for_each(|data_dir| storage.sync_dir(data_dir))?;
            Ok::<_, Error>((renamed, others))
        };
        let (renamed, others) = self.resources.file_pool.run(job).await?;
        self.unclaimed.extend(others);

        let delay = route.map_or(Duration::ZERO, |route| route.config.file_delete_delay);
        let resources = self.resources.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            remove(&resources, renamed);
        });
        Ok(())
    }

    /// Opens or creates the logs that this broker should have of the `changed` topics, and lacks.
    pub async fn open_missing(
        &mut self,
        view: &View,
        changed: &[Arc<Route>],
    ) -> Vec<(Arc<Route>, i32, Opened)> {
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
                (route.clone(), index, open(directory, &route))
            };
            pool.run(move || job.into_iter().map(open_one).collect::<Vec<_>>())
        };
        let opened: Vec<_> = stream::iter(jobs).map(open_all).buffer_unordered(OPENS_AT_ONCE).concat().await;
        for (route, index, outcome) in &opened {
            let name = &route.topic.name;
            match outcome {
                Ok(_) => {}
                Err(error @ Error::Damaged { .. }) => tracing::error!(
                    "{name}-{index} is offline: {error}; restore the file, or remove shardlog.checkpoint beside it \
                     to have the log cut at the damage, and restart"
                ),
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

    /// A directory for a new log, where there are the fewest.
    fn place(&self, route: &Route, index: i32, loads: &mut [usize]) -> Arc<Directory> {
        let choices = loads.iter_mut().zip(&self.resources.config.log_dirs);
        let (load, data_dir) = choices.min_by_key(|(load, _)| **load).expect("there is a data directory");
        *load += 1;
        Directory::new(self.resources.storage.clone(), data_dir, &route.topic.name, index)
    }

    /// Renames the logs that no topic has claimed, so that they are kept, and their names are free.
    pub async fn set_strays_aside(&mut self) -> Result<(), Error> {
        let unclaimed = std::mem::take(&mut self.unclaimed);
        if unclaimed.is_empty() {
            return Ok(());
        }
        let is_log = |directory: &&Arc<Directory>| matches!(directory.topic_id(), Ok(Some(_)));
        self.resources
            .file_pool
            .run(move || unclaimed.values().filter(is_log).try_for_each(|stray| set_aside(stray)))
            .await
    }
}

/// Blocks.
fn open(directory: Arc<Directory>, route: &Route) -> Opened {
    let (id, config) = (route.topic.id, &route.config);
    let is_restart = route.topic.partitions.iter().all(|partition| partition.leader_epoch.0 > 0);
    match directory.topic_id()? {
        Some(found) if found == id => {}
        Some(_) => {
            set_aside(&directory.twin())?;
            directory.create(id)?;
        }
        None if directory.path().exists() => directory.set_topic_id(id)?,
        None => {
            if is_restart {
                tracing::warn!("{} is missing, and starts empty", directory.path().display());
            }
            directory.create(id)?;
        }
    }
    let (mut log, recovery) = Log::open(directory, route.log_config.clone(), now_ms())?;
    // All that was recovered counts as committed, so where the topic asks for syncs it needs one.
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
        "{} belongs to no topic that this broker knows; kept as {}",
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
