//! One stopped broker's part in an adoption: it reads its logs, and reports them to an etcd that is behind them.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardlog_cluster::config::TOPIC_KEYS;
use shardlog_cluster::store::{Adoption, FoundLog, Progress, Report, StoreError, Terms};
use shardlog_cluster::{PartitionId, check_topic_name};
use shardlog_log::{Directory, DirectoryName, Disk, Error, LocalDisk, Log, Storage, StorageLimits};
use shardlog_wire::{BrokerId, LeaderEpoch, now_ms};

use crate::config::{Config, one_line};
use crate::data_dir::{DataDirError, DataDirs, Metadata, Position};

/// One log is open at a time.
const LIMITS: StorageLimits =
    StorageLimits { open_files: 16, mapped_indexes: 16, producers: usize::MAX, direct_read_bytes: None };

/// One line, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", one_line(.0))]
pub struct AdoptError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("there is no etcd to adopt the logs; set etcd.endpoints")]
    NoEtcd,
    #[error("this is broker {0}; list it in --brokers, and list no broker in --without as well")]
    BadTerms(BrokerId),
    #[error(
        "etcd also knows broker {0}; list it in --brokers or, if its disks are gone for good, in --without"
    )]
    Unlisted(BrokerId),
    #[error(
        "{} is another user's, whose broker could not write the files that root makes; run this as that user",
        .0.display()
    )]
    NotOwner(PathBuf),
    #[error("broker {0} is still registered; stop every broker first")]
    Running(BrokerId),
    #[error(
        "ACLs may have been lost, and with allow.everyone.if.no.acl.found=true their topics would be open to all; set \
         it to false until you have checked them"
    )]
    WouldBeOpen,
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("{0}; mend that, or move the partition's directory out of log.dirs to do without this copy")]
    Log(#[from] Error),
    #[error("{0} is in more than one of log.dirs; move away the copy that is not wanted")]
    DuplicateLog(String),
    #[error("{0}; run this again once that is mended")]
    Etcd(#[from] StoreError),
    #[error("{0}; check the disks, and the limit on open files")]
    Io(#[from] std::io::Error),
}

/// `None` if no adoption is open, and etcd is not behind this broker. Blocks. Safe to interrupt and to repeat.
pub fn adopt(config: &Config, terms: Terms) -> Result<Option<Progress>, AdoptError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Cause::Io).and_then(|runtime| runtime.block_on(run(config, terms))).map_err(AdoptError)
}

async fn run(config: &Config, terms: Terms) -> Result<Option<Progress>, Cause> {
    let me = config.node_id;
    if config.cluster.etcd_endpoints.is_empty() {
        return Err(Cause::NoEtcd);
    } else if !terms.brokers.contains(&me) || !terms.brokers.is_disjoint(&terms.without) {
        return Err(Cause::BadTerms(me));
    }
    let owner = |path: &Path| path.metadata().ok().map(|it| it.uid());
    let is_root = owner("/proc/self".as_ref()) == Some(0);
    if let Some(dir) = config.log_dirs.iter().find(|dir| is_root && owner(dir).is_some_and(|uid| uid != 0)) {
        return Err(Cause::NotOwner(dir.clone()));
    }
    let (etcd, dirs) = (config.cluster.etcd(), DataDirs::open(&config.log_dirs, me, Metadata::Etcd)?);
    let adoption = Adoption::read(&etcd).await?;
    if let Some(cluster_id) = adoption.cluster_id() {
        dirs.check_cluster(cluster_id)?;
    }
    let (cluster_id, seen) = (dirs.cluster_id(), dirs.seen().unwrap_or_default());
    let found = Position { writes: etcd.writes(), producer_ids: adoption.image().issued.producer_ids };
    let is_emptied = cluster_id.is_some() && adoption.cluster_id().is_none();
    if !adoption.is_open() && !is_emptied && !found.is_behind(seen) {
        return Ok(None);
    }
    let is_listed = |id: &&BrokerId| terms.brokers.contains(id) || terms.without.contains(id);
    if let Some(&unlisted) = adoption.image().members.keys().find(|id| !is_listed(id)) {
        return Err(Cause::Unlisted(unlisted));
    } else if config.security.authorizer.as_ref().is_some_and(|it| it.allows_unguarded) {
        return Err(Cause::WouldBeOpen);
    }
    let adoption = adoption.outlast_registrations(&etcd).await?;
    if let Some(&running) = adoption.image().brokers.keys().next() {
        return Err(Cause::Running(running));
    }

    let is_inherited = |key: &str| TOPIC_KEYS.iter().flat_map(|it| it.synonyms).any(|it| it.name == key);
    let mut report = Report {
        terms,
        cluster_id,
        seen: seen.writes,
        issued: dirs.issued(),
        defaults: config.settings.clone().into_iter().filter(|(key, _)| is_inherited(key)).collect(),
        internal_settings: [&config.groups.topic, &config.transactions.topic]
            .map(|topic| (topic.name.to_owned(), topic.settings()))
            .into(),
        logs: Vec::new(),
    };
    survey(config, &mut report)?;
    let progress = adoption.report(&etcd, me, report).await?;
    // Until the adoption is finished, it is etcd that keeps this broker from starting.
    dirs.await_adoption(etcd.writes())?;
    Ok(Some(progress))
}

/// Adds the logs, which are recovered as at a start, and their epochs to what was issued. Blocks.
fn survey(config: &Config, report: &mut Report) -> Result<(), Cause> {
    crate::plane::settle_relocations(&config.log_dirs)?;
    let (storage, mut names) = (Storage::new(LocalDisk, LIMITS), BTreeSet::new());
    for data_dir in &config.log_dirs {
        for (name, _) in LocalDisk.list(data_dir)? {
            let DirectoryName::Partition { topic, index } = DirectoryName::parse(&name) else { continue };
            if check_topic_name(topic).is_err() || !data_dir.join(&name).is_dir() {
                continue;
            }
            let directory = Directory::new(storage.clone(), data_dir, topic, index);
            let Some(id) = directory.topic_id()? else {
                tracing::warn!("{} records no topic id, and is not adopted", directory.path().display());
                continue;
            };
            if !names.insert(name.clone()) {
                return Err(Cause::DuplicateLog(name));
            }
            let (log, _) = Log::open(directory, Arc::default(), now_ms())?;
            // Producer ids in a log show nothing, as a client can send any.
            report.issued.leader_epoch = report.issued.leader_epoch.max(log.last_epoch().unwrap_or_default());
            report.logs.push(describe(&log, topic, PartitionId { topic: id, index }));
        }
    }
    Ok(())
}

fn describe(log: &Log, name: &str, id: PartitionId) -> FoundLog {
    let (start, end) = (log.start(), log.written().offset);
    let mut epochs = Vec::new();
    // From the end, as a follower's log may begin before its first epoch does.
    let (mut next, mut upto) = (log.last_epoch(), end);
    while let Some(epoch) = next {
        let before = log.end_of_epoch(LeaderEpoch(epoch.0 - 1));
        upto = before.map_or(start, |(_, end)| end).min(upto);
        epochs.push((epoch, upto));
        next = log.epoch_at(upto + -1).filter(|&earlier| upto > start && earlier < epoch);
    }
    epochs.reverse();
    FoundLog { name: name.into(), id, start, committed: log.committed().offset.min(end), end, epochs }
}
