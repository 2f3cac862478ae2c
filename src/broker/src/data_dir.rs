//! The data directories: created, locked, and checked to be this broker's, before anything is written.
//!
//! Each holds an identity file. One also holds the metadata store, which is made durable before any identity
//! is written. So a directory with an identity and no store to match has lost something, and the broker
//! refuses to start rather than take its logs for strays.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use shardlog_wire::BrokerId;

use crate::config::properties;

const IDENTITY_FILE: &str = "shardlog.properties";
const STORE_FILE: &str = "metadata.redb";
const FORMAT_VERSION: u32 = 1;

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
        "belongs to cluster {found}, but the metadata store is of cluster {stored}; take it out of log.dirs"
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Identity {
    cluster_id: String,
    node_id: BrokerId,
    /// How many directories the broker has. Only the one with the store says.
    directories: Option<usize>,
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
}

impl DataDirs {
    /// `paths` must not be empty.
    pub fn open(paths: &[PathBuf], node_id: BrokerId) -> Result<DataDirs, DataDirError> {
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
        let home = &dirs[0];
        let used: Vec<&Dir> = dirs.iter().filter(|dir| dir.identity.is_some()).collect();
        let had = home.identity.as_ref().and_then(|identity| identity.directories).unwrap_or(0);
        match used.first() {
            Some(dir) if !home.has_store => return Err(at(&dir.path, Fault::StoreLost)),
            Some(_) if used.len() < had => {
                return Err(at(&home.path, Fault::DirectoryLost { had, found: used.len() }));
            }
            // A first start was cut short, perhaps in the middle of creating the file.
            None if home.has_store => {
                fs::remove_file(home.path.join(STORE_FILE)).map_err(|e| at(&home.path, e))?
            }
            _ => {}
        }
        Ok(DataDirs { node_id, dirs })
    }

    pub fn store_path(&self) -> PathBuf {
        self.dirs[0].path.join(STORE_FILE)
    }

    /// Checks the directories against the store's cluster id, which is empty if the store is.
    pub fn check_cluster(&self, stored: &str) -> Result<(), DataDirError> {
        self.dirs.iter().try_for_each(|dir| match &dir.identity {
            Some(_) if stored.is_empty() => Err(at(&dir.path, Fault::StoreLost)),
            Some(Identity { cluster_id, .. }) if cluster_id != stored => Err(at(
                &dir.path,
                Fault::OtherCluster { found: cluster_id.clone(), stored: stored.to_owned() },
            )),
            _ => Ok(()),
        })
    }

    /// Gives new directories their identity, durably.
    pub fn claim(&mut self, cluster_id: &str) -> Result<(), DataDirError> {
        let (home, count) = (&self.dirs[0], self.dirs.len());
        if count > 1 && home.identity.is_none() {
            home.handle.sync_all().map_err(|error| at(&home.path, error))?;
        }
        // The count goes last, so that a crash never leaves it too high.
        for (index, dir) in self.dirs.iter_mut().enumerate().rev() {
            let directories = (index == 0).then_some(count);
            let identity = Identity { cluster_id: cluster_id.to_owned(), node_id: self.node_id, directories };
            if dir.identity.as_ref() != Some(&identity) {
                dir.write(identity).map_err(|error| at(&dir.path, error))?;
            }
        }
        Ok(())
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
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())?;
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

    fn write(&mut self, identity: Identity) -> io::Result<()> {
        let Identity { cluster_id, node_id, directories } = &identity;
        let mut text =
            format!("format.version={FORMAT_VERSION}\ncluster.id={cluster_id}\nnode.id={node_id}\n");
        text.extend(directories.map(|count| format!("directories={count}\n")));
        let draft = self.path.join(IDENTITY_FILE).with_added_extension("tmp");
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(IDENTITY_FILE))?;
        self.identity = Some(identity);
        self.handle.sync_all()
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

impl Identity {
    fn parse(bytes: &[u8]) -> Result<Identity, Fault> {
        fn field<T: std::str::FromStr>(
            fields: &shardlog_cluster::Settings,
            key: &'static str,
        ) -> Result<T, Fault> {
            fields
                .get(key)
                .filter(|text| !text.is_empty())
                .and_then(|text| text.parse().ok())
                .ok_or(Fault::Damaged(key))
        }
        let fields = properties::parse(bytes).unwrap_or_default();
        match field(&fields, "format.version")? {
            version if version > FORMAT_VERSION => Err(Fault::NewerFormat(version)),
            _ => Ok(Identity {
                cluster_id: field(&fields, "cluster.id")?,
                node_id: BrokerId(field(&fields, "node.id")?),
                directories: fields
                    .contains_key("directories")
                    .then(|| field(&fields, "directories"))
                    .transpose()?,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Disk(tempfile::TempDir);

    impl Disk {
        fn new() -> Disk {
            Disk(tempfile::tempdir().unwrap())
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join(name)
        }

        /// What a start does, with the cluster id as the store's whole content.
        fn start(&self, names: &[&str]) -> Result<PathBuf, Fault> {
            let paths: Vec<_> = names.iter().map(|name| self.path(name)).collect();
            let mut dirs = DataDirs::open(&paths, BrokerId(1)).map_err(|error| error.fault)?;
            let stored = fs::read_to_string(dirs.store_path()).unwrap_or_default();
            dirs.check_cluster(&stored).map_err(|error| error.fault)?;
            let cluster_id = if stored.is_empty() { names[0].to_owned() } else { stored };
            fs::write(dirs.store_path(), &cluster_id)?;
            dirs.claim(&cluster_id).map_err(|error| error.fault)?;
            Ok(dirs.store_path())
        }
    }

    #[test]
    fn directories_may_be_added_and_reordered_but_not_lost() {
        let disk = Disk::new();
        for names in [&["a"][..], &["deep/b", "a"], &["a", "deep/b"]] {
            assert_eq!(disk.start(names).unwrap(), disk.path("a/metadata.redb"));
        }
        assert!(matches!(disk.start(&["a", "unmounted"]), Err(Fault::DirectoryLost { had: 2, found: 1 })));
        assert!(matches!(disk.start(&["deep/b"]), Err(Fault::StoreLost)));

        let identity = disk.path("a/shardlog.properties");
        fs::write(
            &identity,
            fs::read_to_string(&identity).unwrap().replace("directories=2", "directories=1"),
        )
        .unwrap();
        disk.start(&["a"]).unwrap();
    }

    #[test]
    fn directories_of_two_clusters_do_not_mix() {
        let disk = Disk::new();
        disk.start(&["a"]).unwrap();
        disk.start(&["b", "c"]).unwrap();
        assert!(matches!(disk.start(&["a", "b"]), Err(Fault::SecondStore)));
        assert!(matches!(disk.start(&["a", "c"]), Err(Fault::OtherCluster { .. })));
    }

    #[test]
    fn one_directory_cannot_be_listed_twice_or_inside_another() {
        for names in [["a", "a/../a"], ["a", "a/b"], ["a/b", "a"]] {
            assert!(matches!(Disk::new().start(&names), Err(Fault::Overlaps(_))), "{names:?}");
        }
    }

    #[test]
    fn a_first_start_that_was_cut_short_begins_again() {
        let disk = Disk::new();
        fs::create_dir_all(disk.path("a/lost+found")).unwrap();
        fs::write(disk.path("a/metadata.redb"), "half").unwrap();
        fs::write(disk.path("a/shardlog.properties.tmp"), "format").unwrap();
        disk.start(&["a"]).unwrap();
        let identity = fs::read_to_string(disk.path("a/shardlog.properties")).unwrap();
        assert_eq!(identity, "format.version=1\ncluster.id=a\nnode.id=1\ndirectories=1\n");
    }
}
