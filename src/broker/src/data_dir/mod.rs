//! The data directories: created, locked, and checked to be this broker's, before anything is written.
//!
//! Each holds an identity file. On a single node one also holds the metadata store. Either store is made durable
//! before any identity is written. So a directory with an identity and no store to match has lost something, and
//! the broker refuses to start rather than take its logs for strays.

mod identity;
mod marks;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub use identity::Metadata;
use identity::{FORMAT_VERSION, IDENTITY_FILE, Identity};
pub use marks::{Position, SeenWrites};
use shardlog_wire::BrokerId;

use crate::durable;

pub(crate) const STORE_FILE: &str = "metadata.redb";
/// What a migration leaves of it.
const RETIRED_STORE_FILE: &str = "metadata.redb.migrated";

#[derive(Debug, thiserror::Error)]
#[error("the data directory {} {fault}", dir.display())]
pub struct DataDirError {
    dir: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("cannot be used: {0}; make it a writable directory, or choose another log.dirs")]
    Io(#[from] io::Error),
    #[error("is locked by another process; stop that broker, or choose another log.dirs")]
    Locked,
    #[error("overlaps {}; list only separate directories in log.dirs", .0.display())]
    Overlaps(PathBuf),
    #[error("was written by Apache Kafka (it has a meta.properties); choose an empty log.dirs")]
    Kafkas,
    #[error("is not shardlog's: it holds {} and no {IDENTITY_FILE}; choose an empty log.dirs", .0.display())]
    Foreign(PathBuf),
    #[error("has a damaged {IDENTITY_FILE}, with no valid {0}; mend the file, or restore it from a backup")]
    Damaged(&'static str),
    #[error("has format version {0}, and this shardlog reads version {FORMAT_VERSION}; run a newer shardlog")]
    NewerFormat(u32),
    #[error(
        "holds the logs of broker {found}, but this is broker {configured}; set node.id={found} or choose another \
         log.dirs"
    )]
    OtherBroker { found: BrokerId, configured: BrokerId },
    #[error(
        "belongs to cluster {found}, but the metadata store is of cluster {stored}; take it out of log.dirs, or check \
         etcd.endpoints and etcd.prefix"
    )]
    OtherCluster { found: String, stored: String },
    #[error("holds a second {STORE_FILE}, so it is another broker's; take it out of log.dirs")]
    SecondStore,
    #[error(
        "has been in use, but its metadata store, {STORE_FILE}, is missing or empty; restore that file, or add its \
         directory to log.dirs (no log was touched)"
    )]
    StoreLost,
    #[error(
        "is one of {had} that this broker has used, and only {found} are present; mount the missing one or put it \
         back in log.dirs, or give up its records by setting directories={found} in {IDENTITY_FILE}"
    )]
    DirectoryLost { had: usize, found: usize },
    #[error(
        "is a single node's, which keeps its metadata in {STORE_FILE}; move that into etcd with `shardlog cluster \
         migrate`, or remove etcd.endpoints"
    )]
    Embedded,
    #[error("is of a cluster's broker, whose metadata is in etcd; set etcd.endpoints")]
    InEtcd,
    #[error("has its metadata half moved into etcd; run `shardlog cluster migrate` again")]
    Migrating,
    #[error("holds no single node's metadata, so there is nothing to move; check log.dirs")]
    NothingToMigrate,
    #[error(
        "belongs to cluster {0}, which etcd does not have; check etcd.endpoints and etcd.prefix, or restore etcd's data, \
         or run `shardlog cluster adopt` (no log was touched)"
    )]
    ClusterLost(String),
    #[error(
        "is newer than etcd, which has had {} writes under etcd.prefix and issued {} producer ids, where this broker \
         has seen {} and {}; bring back etcd's latest data, or run `shardlog cluster adopt` (no log was touched)",
        found.writes,
        found.producer_ids,
        seen.writes,
        seen.producer_ids
    )]
    Rewound { found: Position, seen: Position },
}

struct Dir {
    path: PathBuf,
    /// Holds the lock, which the kernel drops however the process ends.
    handle: File,
    identity: Option<Identity>,
    has_store: bool,
}

/// The directories stay locked until this is dropped.
pub struct DataDirs {
    node_id: BrokerId,
    /// The one for the store comes first.
    dirs: Vec<Dir>,
    disk_id: u64,
}

impl DataDirs {
    /// For a broker whose config has its metadata `wanted`. `paths` must not be empty.
    pub fn open(paths: &[PathBuf], node_id: BrokerId, wanted: Metadata) -> Result<DataDirs, DataDirError> {
        let all = DataDirs::lock(paths, node_id)?;
        for (dir, identity) in all.used() {
            match identity.metadata {
                found if found == wanted => {}
                Metadata::Embedded => return Err(at(&dir.path, Fault::Embedded)),
                Metadata::Migrating => return Err(at(&dir.path, Fault::Migrating)),
                Metadata::Etcd => return Err(at(&dir.path, Fault::InEtcd)),
            }
        }
        let home = &all.dirs[0];
        match all.used().next() {
            Some((dir, _)) if wanted == Metadata::Embedded && !home.has_store => {
                return Err(at(&dir.path, Fault::StoreLost));
            }
            // A first start was cut short, perhaps in the middle of creating the file.
            None if home.has_store => {
                fs::remove_file(all.store_path()).map_err(|error| at(&home.path, error))?
            }
            _ => {}
        }
        all.require_all()?;
        Ok(all)
    }

    /// At any stage of a migration, with the path of the embedded store.
    pub fn open_to_migrate(
        paths: &[PathBuf],
        node_id: BrokerId,
    ) -> Result<(DataDirs, PathBuf), DataDirError> {
        let nothing = || at(&paths[0], Fault::NothingToMigrate);
        let find = |name| paths.iter().map(|dir| dir.join(name)).find(|file| file.exists());
        let store = find(STORE_FILE).or_else(|| find(RETIRED_STORE_FILE)).ok_or_else(nothing)?;
        let all = DataDirs::lock(paths, node_id)?;
        all.used().next().ok_or_else(nothing)?;
        all.require_all()?;
        Ok((all, store))
    }

    fn lock(paths: &[PathBuf], node_id: BrokerId) -> Result<DataDirs, DataDirError> {
        let mut real_paths: Vec<PathBuf> = Vec::new();
        for path in paths {
            let real = create(path).map_err(|error| at(path, error))?;
            if let Some(other) =
                real_paths.iter().find(|other| other.starts_with(&real) || real.starts_with(other))
            {
                return Err(at(path, Fault::Overlaps(other.clone())));
            }
            real_paths.push(real);
        }
        let open = |path: &PathBuf| Dir::open(path, node_id).map_err(|fault| at(path, fault));
        let mut dirs = paths.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        dirs.sort_by_key(|dir| !dir.has_store);
        if let Some(second) = dirs.get(1).filter(|dir| dir.has_store) {
            return Err(at(&second.path, Fault::SecondStore));
        }
        let disk_id = dirs.iter().find_map(|dir| dir.identity.as_ref()?.disk_id);
        Ok(DataDirs { node_id, dirs, disk_id: disk_id.unwrap_or_else(crate::joining::random) })
    }

    fn used(&self) -> impl Iterator<Item = (&Dir, &Identity)> {
        self.dirs.iter().filter_map(|dir| Some((dir, dir.identity.as_ref()?)))
    }

    /// The lowest count goes: it is the true one after a crash, and an operator need lower only one.
    fn require_all(&self) -> Result<(), DataDirError> {
        let counts = self.used().filter_map(|(dir, identity)| Some((dir, identity.directories?)));
        match (counts.min_by_key(|&(_, had)| had), self.used().count()) {
            (Some((dir, had)), found) if found < had => {
                Err(at(&dir.path, Fault::DirectoryLost { had, found }))
            }
            _ => Ok(()),
        }
    }

    pub fn store_path(&self) -> PathBuf {
        self.dirs[0].path.join(STORE_FILE)
    }

    pub fn disk_id(&self) -> u64 {
        self.disk_id
    }

    /// How far a migration has come.
    pub fn metadata(&self) -> Metadata {
        let all_are = |stage| self.used().all(|(_, identity)| identity.metadata == stage);
        [Metadata::Embedded, Metadata::Etcd]
            .into_iter()
            .find(|&stage| all_are(stage))
            .unwrap_or(Metadata::Migrating)
    }

    /// The error for a node that was migrated before, and not to this etcd.
    pub fn moved_elsewhere(&self) -> DataDirError {
        at(&self.dirs[0].path, Fault::ClusterLost(self.cluster_id().unwrap_or_default()))
    }

    /// `None` if all are new.
    pub fn cluster_id(&self) -> Option<String> {
        self.used().next().map(|(_, identity)| identity.cluster_id.clone())
    }

    /// Checks the directories against the store's cluster id, which is empty if the store is.
    pub fn check_cluster(&self, stored: &str) -> Result<(), DataDirError> {
        let Some((dir, other)) = self.used().find(|(_, identity)| identity.cluster_id != stored) else {
            return Ok(());
        };
        let found = other.cluster_id.clone();
        Err(match (stored, other.metadata) {
            ("", Metadata::Etcd) => at(&dir.path, Fault::ClusterLost(found)),
            ("", _) => at(&dir.path, Fault::StoreLost),
            _ => at(&dir.path, Fault::OtherCluster { found, stored: stored.to_owned() }),
        })
    }

    /// Gives new directories their identity, durably.
    pub fn claim(&mut self, cluster_id: &str, metadata: Metadata) -> Result<(), DataDirError> {
        let (home, count) = (&self.dirs[0], self.dirs.len());
        if count > 1 && home.identity.is_none() {
            home.handle.sync_all().map_err(|error| at(&home.path, error))?;
        }
        let (cluster_id, node_id, disk_id) = (cluster_id.to_owned(), self.node_id, Some(self.disk_id));
        let uncounted = Identity { cluster_id, node_id, metadata, disk_id, directories: None };
        // The count goes in once all have an identity, so that a crash never leaves it too high.
        for dir in self.dirs.iter_mut().skip(1).filter(|dir| dir.identity.is_none()) {
            dir.identify(uncounted.clone())?;
        }
        let counted = Identity { directories: Some(count), ..uncounted };
        self.dirs.iter_mut().try_for_each(|dir| dir.identify(counted.clone()))
    }

    /// Keeps the embedded store under a name that nothing opens.
    pub fn retire_store(&self) -> Result<(), DataDirError> {
        let home = &self.dirs[0];
        let rename = || fs::rename(self.store_path(), home.path.join(RETIRED_STORE_FILE));
        if home.has_store { rename().map_err(|error| at(&home.path, error)) } else { Ok(()) }
    }
}

fn at(dir: &Path, fault: impl Into<Fault>) -> DataDirError {
    DataDirError { dir: dir.to_owned(), fault: fault.into() }
}

/// Creates a directory and its parents, durably, and returns its real path.
fn create(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(durable::sync_dir)?;
    path.canonicalize()
}

impl Dir {
    fn open(path: &Path, configured: BrokerId) -> Result<Dir, Fault> {
        let handle = File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Fault::Locked,
            TryLockError::Error(error) => Fault::Io(error),
        })?;
        if path.join("meta.properties").try_exists()? {
            return Err(Fault::Kafkas);
        }
        let identity = match fs::read(path.join(IDENTITY_FILE)) {
            Ok(bytes) => Some(Identity::parse(&bytes)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => require_unused(path).map(|()| None)?,
            Err(error) => return Err(error.into()),
        };
        if let Some(found) = identity.as_ref().map(|it| it.node_id).filter(|&found| found != configured) {
            return Err(Fault::OtherBroker { found, configured });
        }
        Ok(Dir { path: path.to_owned(), handle, identity, has_store: path.join(STORE_FILE).try_exists()? })
    }

    fn identify(&mut self, identity: Identity) -> Result<(), DataDirError> {
        if self.identity.as_ref() != Some(&identity) {
            self.write(IDENTITY_FILE, &identity.to_text())?;
            self.identity = Some(identity);
        }
        Ok(())
    }

    /// Replaces a file, at once and durably.
    fn write(&self, name: &str, text: &str) -> Result<(), DataDirError> {
        durable::replace(&self.path.join(name), text.as_bytes()).map_err(|error| at(&self.path, error))
    }
}

/// A subdirectory could be mistaken for a partition's. Files cannot, nor what file systems put in their root.
fn require_unused(path: &Path) -> Result<(), Fault> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name();
        if entry.path().is_dir() && !matches!(name.to_str(), Some("lost+found" | ".snapshot" | ".zfs")) {
            return Err(Fault::Foreign(name.into()));
        }
    }
    Ok(())
}
