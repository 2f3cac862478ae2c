//! Moves a stopped single node's metadata into etcd, which makes the node the first broker of a cluster.
//!
//! The steps are ordered so that after any of them either the node starts as before, or neither kind of start
//! works until the move is run again. The two stores are never both in use.

use shardlog_cluster::store::{Destination, EmbeddedStore, Migration, StoreError};

use crate::config::{Config, one_line};
use crate::data_dir::{DataDirError, DataDirs, Metadata};

/// What was moved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Migrated {
    pub cluster_id: String,
    pub topics: usize,
    pub partitions: usize,
}

/// One line, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", one_line(.0))]
pub struct MigrateError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("there is no etcd to move to; set etcd.endpoints")]
    NoEtcd,
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("the node's metadata store cannot be read: {0}; check the disk, or restore the file")]
    Embedded(StoreError),
    #[error("{0}; run this again once etcd answers")]
    Etcd(#[from] StoreError),
    #[error("etcd already has keys under {0}; choose an unused etcd.prefix")]
    Occupied(String),
    #[error("cannot start: {0}; check the limit on open files (`ulimit -n`)")]
    Runtime(#[from] std::io::Error),
}

/// `config` is what the broker will run with, `etcd.endpoints` included. Blocks. Safe to interrupt and to repeat.
pub fn migrate(config: &Config) -> Result<Migrated, MigrateError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Cause::Runtime).and_then(|runtime| runtime.block_on(run(config))).map_err(MigrateError)
}

async fn run(config: &Config) -> Result<Migrated, Cause> {
    let cluster = &config.cluster;
    if cluster.etcd_endpoints.is_empty() {
        return Err(Cause::NoEtcd);
    }
    let etcd = cluster.etcd();
    let (mut dirs, store_path) = DataDirs::open_to_migrate(&config.log_dirs, config.node_id)?;
    let embedded = EmbeddedStore::open(&store_path).map_err(Cause::Embedded)?;
    let migration = Migration::read(&embedded).await.map_err(Cause::Embedded)?;
    let image = &migration.image;
    dirs.check_cluster(&image.cluster_id)?;
    match migration.reserve(&etcd, dirs.metadata() != Metadata::Etcd).await? {
        Destination::Reserved if dirs.metadata() != Metadata::Etcd => {
            dirs.claim(&image.cluster_id, Metadata::Migrating)?;
            migration.copy(&etcd).await?;
        }
        Destination::Arrived if dirs.metadata() != Metadata::Embedded => {}
        _ if dirs.metadata() == Metadata::Etcd => return Err(dirs.moved_elsewhere().into()),
        _ => return Err(Cause::Occupied(cluster.etcd_prefix.clone())),
    }
    dirs.claim(&image.cluster_id, Metadata::Etcd)?;
    dirs.retire_store()?;
    Ok(Migrated {
        cluster_id: image.cluster_id.to_string(),
        topics: image.topics().len(),
        partitions: image.partition_count(),
    })
}
