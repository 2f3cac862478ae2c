//! Moving the synced end.

use std::path::PathBuf;
use std::sync::Arc;

use shardlog_wire::Offset;

use crate::directory::LOG;
use crate::error::Context;
use crate::segment::SegmentFiles;
use crate::{Directory, DiskFile, Error, Log, Mark, Wait};

/// Makes durable all that had been written when it was planned.
pub struct Flush {
    pub(crate) directory: Arc<Directory>,
    pub(crate) upto: Mark,
    pub(crate) unsynced: Vec<Arc<SegmentFiles>>,
    synced_name: Option<Offset>,
}

/// Give it to [`Log::flushed`].
#[derive(Clone, Copy, Debug)]
pub struct Flushed(pub Mark);

impl Flush {
    /// The one open file whose `fdatasync` is all that this takes, as is usual. The caller may do
    /// that itself, in place of [`run`](Self::run), and call [`synced`](Self::synced).
    pub fn only_file(&self) -> Option<Arc<dyn DiskFile>> {
        match &self.unsynced[..] {
            [files] if self.synced_name == Some(self.upto.segment) => files.file(Wait::No).ok(),
            _ => None,
        }
    }

    pub fn synced(self, outcome: std::io::Result<()>) -> Result<Flushed, Error> {
        outcome.synced(&self.path()).map(|()| Flushed(self.upto))
    }

    /// Leaves out what follows `end`.
    pub(crate) fn cut_back(&mut self, end: Mark) {
        self.upto = Mark { bytes: self.upto.bytes, ..end };
        self.unsynced.retain(|files| files.base <= end.segment);
        self.synced_name = self.synced_name.min(Some(end.segment));
    }

    fn path(&self) -> PathBuf {
        self.directory.file(self.upto.segment, LOG)
    }

    /// Blocks.
    pub fn run(&self) -> Result<Flushed, Error> {
        for files in &self.unsynced {
            // Linux reports a write error once to each descriptor. On one of its own, this cannot
            // take that report from a sync that acknowledgements depend on.
            match files.open_apart() {
                Err(Error::Retired) => {}
                opened => opened?.sync().synced(&files.path(LOG))?,
            }
        }
        if self.synced_name != Some(self.upto.segment) {
            self.directory.sync()?;
        }
        if self.synced_name.is_none() {
            self.directory.sync_identity()?;
        }
        Ok(Flushed(self.upto))
    }
}

impl Log {
    pub fn flush(&self) -> Flush {
        let first = self.segments.partition_point(|segment| segment.summary.end <= self.synced);
        Flush {
            directory: self.directory.clone(),
            upto: self.written(),
            unsynced: self.segments[first..].iter().map(|segment| segment.files.clone()).collect(),
            synced_name: self.synced_name,
        }
    }

    pub fn flushed(&mut self, Flushed(upto): Flushed) {
        self.synced = self.synced.max(upto.offset);
        self.synced_name = self.synced_name.max(Some(upto.segment));
    }
}
