//! The log's only way to the file system, so that tests can fail calls and drop unsynced data.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use shardlog_shards::fs as os;

/// Every method blocks, and none makes anything durable unless its name says so.
pub trait Disk: Send + Sync {
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, with their sizes.
    fn list(&self, path: &Path) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file that exists, for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Likewise, bypassing the page cache: reads and writes must be of whole blocks, in aligned memory.
    fn open_direct(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a new, empty file, in place of any that had the name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all in it. One that is already gone is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Opens a directory, to sync it.
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn DiskDir>>;
}

pub trait DiskDir: Send {
    /// Makes the directory's entries durable.
    fn sync(&self) -> io::Result<()>;
    /// Makes everything on the directory's file system durable.
    fn sync_file_system(&self) -> io::Result<()>;
}

/// Shards call only `write_at`, `read_cached_at` and `is_cached`.
pub trait DiskFile: Send + Sync {
    /// Writes all of `parts`. After an error, any start of them may be in the file.
    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()>;
    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()>;
    /// Stops short only at the file's end. Returns how much it read.
    fn read_some_at(&self, into: &mut [u8], position: u64) -> io::Result<usize>;
    /// Fails with `WouldBlock` rather than wait for the disk.
    fn read_cached_at(&self, into: &mut [u8], position: u64) -> io::Result<()>;
    fn is_cached(&self, position: u64, len: usize) -> bool;
    /// Brings a range into memory. For `in_steps`, see [`os::read_ahead`].
    fn load(&self, position: u64, len: usize, in_steps: bool) -> io::Result<()>;
    /// Drops a range from memory.
    fn evict(&self, position: u64, len: usize) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Also frees space reserved beyond `len`.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Makes the contents and the size durable.
    fn sync(&self) -> io::Result<()>;
    /// The first `len` bytes, which must never change.
    fn map(&self, len: usize) -> io::Result<Box<dyn Mapped>>;
    /// The operating system's file, where there is one.
    fn into_os_file(self: Arc<Self>) -> Option<Arc<File>>;
}

pub trait Mapped: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// Whether reading the bytes would not wait for the disk.
    fn is_resident(&self) -> bool;
}

impl Mapped for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn is_resident(&self) -> bool {
        true
    }
}

/// The real file system.
pub struct LocalDisk;

fn shared(file: File) -> Arc<dyn DiskFile> {
    Arc::new(os::without_access_times(file))
}

impl Disk for LocalDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            match entry.metadata() {
                Ok(metadata) => {
                    found.extend(entry.file_name().into_string().map(|name| (name, metadata.len())))
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(shared(File::options().read(true).write(true).open(path)?))
    }

    fn open_direct(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(shared(shardlog_shards::direct::open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        // Never truncate: the old file may be mapped, or on its way to a reader.
        let create = || File::create_new(path);
        match create() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs::remove_file(path)?;
                Ok(shared(create()?))
            }
            created => Ok(shared(created?)),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn DiskDir>> {
        Ok(Box::new(File::open(path)?))
    }
}

impl DiskDir for File {
    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn sync_file_system(&self) -> io::Result<()> {
        os::sync_file_system(self)
    }
}

impl DiskFile for File {
    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        os::write_all_at(self, parts, position)
    }

    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.read_exact_at(into, position)
    }

    fn read_some_at(&self, into: &mut [u8], position: u64) -> io::Result<usize> {
        FileExt::read_at(self, into, position)
    }

    fn read_cached_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        os::read_cached_at(self, into, position)
    }

    fn is_cached(&self, position: u64, len: usize) -> bool {
        os::is_cached(self, position, len)
    }

    fn load(&self, position: u64, len: usize, in_steps: bool) -> io::Result<()> {
        if in_steps {
            os::read_ahead(self, position, len, true);
        }
        os::load(self, position, len)
    }

    fn evict(&self, position: u64, len: usize) -> io::Result<()> {
        os::evict(self, position, len)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn map(&self, len: usize) -> io::Result<Box<dyn Mapped>> {
        Ok(Box::new(os::Mapping::new(self, len)?))
    }

    fn into_os_file(self: Arc<Self>) -> Option<Arc<File>> {
        Some(self)
    }
}

impl Mapped for os::Mapping {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn is_resident(&self) -> bool {
        os::Mapping::is_resident(self)
    }
}
