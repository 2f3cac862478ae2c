//! What can go wrong with a log's files.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing is lost, and trying again may work.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// The disk may not hold what the log believes it does. A failed fsync is never retried: Linux
    /// may have dropped the pages, and would then report success.
    #[error("cannot {action} {}: {cause}; check the disk, then restart", path.display())]
    Fatal { action: &'static str, path: PathBuf, cause: io::Error },
    /// Data that had been made durable is not as it was written.
    #[error("{} is damaged at byte {position}: {what}", path.display())]
    Damaged { path: PathBuf, position: u64, what: String },
    #[error("{} has version {version}, from a newer shardlog; run that one", path.display())]
    NewerFormat { path: PathBuf, version: u8 },
    /// The data is not in memory, and the caller asked not to wait.
    #[error("the data is not in memory")]
    WouldBlock,
    /// The segment was compacted, cut or deleted since the job was planned. Plan again.
    #[error("the segment is no longer part of its log")]
    Retired,
}

/// Linux's numbers for what no shortage explains.
const EIO: i32 = 5;
const EROFS: i32 = 30;
const EUCLEAN: i32 = 117;

impl Error {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Io { path, .. } | Self::Fatal { path, .. } | Self::Damaged { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Whether the disk can no longer be trusted with anything.
    pub fn is_disk_failure(&self) -> bool {
        match self {
            Self::Io { cause, .. } => {
                matches!(cause.raw_os_error(), Some(EIO | EROFS | EUCLEAN)) && !self.is_damage()
            }
            other => matches!(other, Self::Fatal { .. }),
        }
    }

    /// Whether one log has lost some of what it held.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Io { action: "read", cause, .. } => {
                cause.raw_os_error() == Some(EIO) || cause.kind() == io::ErrorKind::UnexpectedEof
            }
            other => matches!(other, Self::Damaged { .. }),
        }
    }

    pub(crate) fn into_fatal(self) -> Self {
        match self {
            Self::Io { action, path, cause } => Self::Fatal { action, path, cause },
            other => other,
        }
    }

    pub(crate) fn damaged(path: PathBuf, position: u64, what: impl ToString) -> Self {
        Self::Damaged { path, position, what: what.to_string() }
    }
}

/// Says what an I/O error happened to.
pub(crate) trait Context<T>: Sized {
    /// `path` is called only on failure.
    fn with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T, Error>;

    fn on(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.with(action, || path.to_owned())
    }

    fn synced(self, path: &Path) -> Result<T, Error> {
        self.on("sync", path).map_err(Error::into_fatal)
    }
}

impl<T> Context<T> for io::Result<T> {
    #[inline]
    fn with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T, Error> {
        self.map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::WouldBlock,
            _ => Error::Io { action, path: path(), cause },
        })
    }
}
