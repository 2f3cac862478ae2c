//! Checkpoints: a log's state as of a point up to which it is durable. Recovery trusts all before
//! that point, and scans only what follows.
//!
//! A log may have one checkpoint under way at a time.

mod state;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use state::{FILE, State};

use crate::compaction::Cleaned;
use crate::directory::LOG;
use crate::error::Context;
use crate::index::{Entries, Stored};
use crate::segment::{Segment, SegmentFiles};
use crate::transactions::AbortedIndex;
use crate::{DiskFile, Error, Flush, Flushed, Log, Trash};

const STAGED: &str = "shardlog.checkpoint.tmp";
/// From this many logs on, one sync of the file system is quicker than two or more for each.
const MANY: usize = 32;

pub struct Checkpoint {
    pub(crate) flush: Flush,
    pub(crate) state: State,
    changes: u64,
    /// Index entries to store, after what the files hold.
    indexes: Vec<(Arc<SegmentFiles>, Stored, Entries)>,
    pub(crate) aborts: Vec<AbortedIndex>,
    /// Files to cut to their sizes, which takes off their padding and frees the space reserved beyond.
    trims: Vec<(Arc<SegmentFiles>, u64)>,
    dropped: Vec<Arc<SegmentFiles>>,
    /// Whether the checkpoint's own name must be durable. Otherwise a crash may bring back the
    /// one before, which costs a longer scan and nothing else.
    binding: bool,
    pub(crate) cleaned: Option<Cleaned>,
}

/// The outcome of a [`Checkpoint`]. Give it to [`Log::saved`].
pub struct Saved {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) outcome: Result<(), Error>,
    pub(crate) trash: Trash,
}

impl Checkpoint {
    /// Has it be durable, name and all, when it ends.
    pub fn binding(self) -> Self {
        Self { binding: true, ..self }
    }

    /// Blocks.
    pub fn run(mut self) -> Saved {
        let staged = self.flush.run().and_then(|_| self.stage()?.sync().synced(&self.path(STAGED)));
        self.commit(staged)
    }

    /// Runs many, sharing the syncs. The results are in the same order. Blocks.
    pub fn run_all(mut all: Vec<Self>) -> Vec<Saved> {
        if all.len() < MANY {
            return all.into_iter().map(Self::run).collect();
        }
        let staged: Vec<_> = all.iter_mut().map(|checkpoint| checkpoint.stage().map(drop)).collect();
        let storage = all[0].flush.directory.storage.clone();
        let data_dirs: BTreeSet<&Path> =
            all.iter().map(|checkpoint| checkpoint.flush.directory.data_dir()).collect();
        let synced = data_dirs.into_iter().try_for_each(|path| storage.sync_file_system(path));
        match synced {
            Ok(()) => {
                all.into_iter().zip(staged).map(|(checkpoint, staged)| checkpoint.commit(staged)).collect()
            }
            Err(error) => {
                // The first gets the cause. No failed sync may go unheard of, as it may be another disk's.
                let mut error = Some(error);
                let fail = |(checkpoint, staged): (Self, _)| match staged {
                    Err(Error::Fatal { .. }) => checkpoint.commit(staged),
                    _ => checkpoint.commit(Err(error.take().unwrap_or(Error::Retired))),
                };
                all.into_iter().zip(staged).map(fail).collect()
            }
        }
    }

    /// Spares it the work on files that it replaces.
    pub(crate) fn leave_out(&mut self, replaced: &[Arc<SegmentFiles>]) {
        let stays = |files: &Arc<SegmentFiles>| !replaced.iter().any(|other| Arc::ptr_eq(files, other));
        self.indexes.retain(|(files, ..)| stays(files));
        self.aborts.retain(|index| stays(&index.files));
        self.trims.retain(|(files, _)| stays(files));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.flush.directory.path().join(name)
    }

    fn stage(&mut self) -> Result<Arc<dyn DiskFile>, Error> {
        for (files, before, entries) in &self.indexes {
            let stored = entries.store(files, *before)?;
            if let Some(summary) = self.state.segments.iter_mut().rfind(|summary| summary.base == files.base)
            {
                summary.stored = stored;
            }
        }
        // Taken, so that the log need not copy the entries that it shares with them.
        std::mem::take(&mut self.aborts).iter().try_for_each(AbortedIndex::store)?;
        for (files, size) in &self.trims {
            files.open_apart()?.truncate(*size).with("truncate", || files.path(LOG))?;
        }
        self.flush.directory.storage.write(&self.path(STAGED), &self.state.encode())
    }

    fn commit(mut self, staged: Result<(), Error>) -> Saved {
        let directory = self.flush.directory.clone();
        let mut trash = Trash::new(directory.storage.clone());
        let mut outcome =
            staged.and_then(|()| directory.storage.rename(&self.path(STAGED), &self.path(FILE)));
        if outcome.is_ok() && self.binding {
            outcome = directory.sync();
            if let Some(cleaned) = &mut self.cleaned {
                // The checkpoint on disk now lists the cleaned segment: there is no way back.
                let swap = cleaned.keep();
                outcome =
                    outcome.and_then(|()| cleaned.swap_in(&swap, &mut trash)).map_err(Error::into_fatal);
            }
        }
        if outcome.is_err() {
            self.cleaned = None;
        }
        // Also after a failure, which may be a full disk that only this can relieve. Recovery
        // accepts that the oldest segments are gone, provided that a later one's name is durable.
        if !self.dropped.is_empty() && !matches!(outcome, Err(Error::Fatal { .. })) {
            let discarded = self.dropped.iter().enumerate().try_for_each(|(index, files)| {
                // While the checkpoint on disk lists them, they must go in order.
                if index == 0 || outcome.is_err() {
                    directory.sync()?;
                }
                trash.add(files)
            });
            if discarded.is_ok() {
                self.dropped.clear();
            }
            outcome = if matches!(discarded, Err(Error::Fatal { .. })) {
                discarded
            } else {
                outcome.and(discarded)
            };
        }
        Saved { checkpoint: self, outcome, trash }
    }
}

impl Log {
    /// Whether anything has changed since the last checkpoint.
    pub fn is_dirty(&self) -> bool {
        self.changes != self.saved_changes
    }

    /// Whether a stop needs a checkpoint, to leave nothing to scan and no space reserved.
    pub fn needs_last_checkpoint(&self) -> bool {
        self.is_dirty() || self.torn || self.active().reserved
    }

    /// How much a recovery would have to scan.
    pub fn unsaved_bytes(&self) -> u64 {
        self.bytes_written - self.saved_bytes
    }

    /// Plans a checkpoint at the written end. With `last`, nothing may be written from now on.
    pub fn checkpoint(&mut self, last: bool) -> Checkpoint {
        self.pending.shrink_to_fit();
        self.marks.shrink_to_fit();
        let dropped = std::mem::take(&mut self.dropped);
        Checkpoint { binding: !dropped.is_empty(), dropped, ..self.snapshot(last) }
    }

    /// A checkpoint that leaves the dropped segments to a later one.
    pub(crate) fn snapshot(&self, last: bool) -> Checkpoint {
        let end = self.written().offset;
        let mut epochs = self.epochs.clone();
        epochs.cut_back(end);
        let unstored = self.segments.iter().filter(|segment| !segment.recent.is_empty());
        let finished = &self.segments[..self.segments.len() - usize::from(!last)];
        let reserved = finished.iter().filter(|segment| segment.reserved || self.torn && last);
        Checkpoint {
            flush: self.flush(),
            state: State {
                start: self.start,
                committed: self.committed(),
                segments: self.segments.iter().map(|segment| segment.summary).collect(),
                epochs,
                producers: self.producers.snapshot(end),
                compaction: self.compaction,
                transactions: self.transactions.clone(),
            },
            changes: self.changes,
            indexes: unstored
                .map(|segment| (segment.files.clone(), segment.summary.stored, segment.recent.clone()))
                .collect(),
            aborts: self
                .segments
                .iter()
                .filter(|it| it.aborts.is_some())
                .filter_map(Segment::aborted_index)
                .collect(),
            trims: reserved.map(|segment| (segment.files.clone(), segment.summary.size)).collect(),
            binding: false,
            dropped: Vec::new(),
            cleaned: None,
        }
    }

    /// Ends a checkpoint. The files in the trash are the caller's to remove, whatever the outcome.
    pub fn saved(&mut self, Saved { mut checkpoint, outcome, trash }: Saved) -> (Result<(), Error>, Trash) {
        self.dropped.splice(..0, std::mem::take(&mut checkpoint.dropped));
        // One that failed may have got as far as the disk.
        self.checkpointed = checkpoint.flush.upto;
        if outcome.is_ok() {
            if let Some(cleaned) = checkpoint.cleaned.take() {
                self.install(cleaned);
            }
            self.take_in(&checkpoint);
            self.flushed(Flushed(checkpoint.flush.upto));
        }
        (outcome, trash)
    }

    /// Notes what a checkpoint that succeeded has stored.
    pub(crate) fn take_in(&mut self, checkpoint: &Checkpoint) {
        for segment in &mut self.segments {
            let summaries = &checkpoint.state.segments;
            if let Ok(index) = summaries.binary_search_by_key(&segment.summary.base, |summary| summary.base) {
                segment.set_stored(summaries[index].stored);
                segment.set_aborts_stored(summaries[index].transactions.aborts);
            }
            segment.reserved &= !checkpoint.trims.iter().any(|(files, _)| Arc::ptr_eq(files, &segment.files));
        }
        (self.saved_changes, self.saved_bytes) = (checkpoint.changes, checkpoint.flush.upto.bytes);
    }
}
