//! Puts one cleaned segment in the place of a group, safely against a crash at any step.
//!
//! 1. It is written as `BASE.log.cleaned`, which recovery removes.
//! 2. Once durable, it is renamed `BASE.END.GENERATION.swap`.
//! 3. A durable checkpoint lists it, by its generation, instead of the group. This decides: recovery
//!    finishes a swap that the checkpoint lists, and removes one that it does not.
//! 4. The group's files are renamed `*.deleted`, and it takes the first one's name.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use shardlog_wire::Offset;
use shardlog_wire::batch::Batch;

use super::Source;
use crate::checkpoint::State;
use crate::directory::LOG;
use crate::directory::parse_file_name;
use crate::error::Context;
use crate::index::Stored;
use crate::recovery::remove_segment;
use crate::segment::{Segment, SegmentFiles, Summary};
use crate::{Checkpoint, Directory, DiskFile, Error, Log, Trash};

/// An empty file that says that the log's offsets may have gaps.
const MARKER: &str = "shardlog.compacted";
const WRITE_BYTES: usize = 64 << 10;

/// A file that is removed unless it is kept. Drop it only where blocking is allowed.
struct Temporary {
    directory: Arc<Directory>,
    path: Option<PathBuf>,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(path) = self.path.take().filter(|_| !self.directory.is_gone()) {
            // Recovery removes what this cannot.
            drop(self.directory.storage.remove(&path));
        }
    }
}

/// Steps 1 and 2.
pub(super) struct Writer {
    segment: Segment,
    file: Arc<dyn DiskFile>,
    temporary: Temporary,
    unwritten: Vec<u8>,
    interval_bytes: u64,
}

impl Writer {
    pub fn create(group: &[Source], interval_bytes: u64) -> Result<Self, Error> {
        let ((files, first), (_, last)) = (&group[0], &group[group.len() - 1]);
        files.check_current()?;
        let mut summary = Summary::empty(first.base, first.created_ms);
        (summary.written_ms, summary.generation) = (last.written_ms, first.generation.wrapping_add(1));
        let path = files.path("log.cleaned");
        Ok(Self {
            segment: Segment::new(SegmentFiles::new(&files.directory, first.base), summary),
            file: files.directory.storage.write(&path, &[])?,
            temporary: Temporary { directory: files.directory.clone(), path: Some(path) },
            unwritten: Vec::new(),
            interval_bytes,
        })
    }

    pub fn push(&mut self, batch: &[u8]) -> Result<(), Error> {
        let header = Batch::parse(batch).ok().flatten().expect("the filter yields whole batches").header;
        self.segment.track(&header, self.interval_bytes);
        self.unwritten.extend_from_slice(batch);
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<(), Error> {
        let position = self.segment.summary.size - self.unwritten.len() as u64;
        let written = self.file.write_at(&mut [IoSlice::new(&self.unwritten)], position);
        self.unwritten.clear();
        written.with("write", || self.segment.files.path("log.cleaned"))
    }

    pub fn finish(mut self, group: Vec<Source>) -> Result<Cleaned, Error> {
        self.write()?;
        let Self { mut segment, file, mut temporary, .. } = self;
        let (files, cleaned) = (&segment.files, segment.files.path("log.cleaned"));
        // Not fatal: nothing depends on this file yet.
        file.sync().on("sync", &cleaned)?;
        let last = &group[group.len() - 1].1;
        let swap =
            files.path(&format!("{}.{}.swap", last.end.max(last.base + 1), segment.summary.generation));
        files.check_current()?;
        files.directory.storage.rename(&cleaned, &swap)?;
        temporary.path = Some(swap);
        if !was_compacted(&files.directory)? {
            files.directory.storage.write(&files.directory.path().join(MARKER), &[])?;
        }
        files.directory.sync()?;
        segment.index_newest();
        Ok(Cleaned { segment, replaces: group.into_iter().map(|(files, _)| files).collect(), temporary })
    }
}

/// A cleaned segment that is ready for step 3. Dropping it removes its file, which blocks.
pub struct Cleaned {
    segment: Segment,
    replaces: Vec<Arc<SegmentFiles>>,
    temporary: Temporary,
}

impl Cleaned {
    /// From here on the checkpoint may list it, so only recovery may remove its file.
    pub(crate) fn keep(&mut self) -> PathBuf {
        self.temporary.path.take().expect("a swap is committed once")
    }

    /// Step 4.
    pub(crate) fn swap_in(&mut self, swap: &std::path::Path, trash: &mut Trash) -> Result<(), Error> {
        let files = self.segment.files.clone();
        self.replaces.iter().try_for_each(|replaced| trash.add(replaced))?;
        // Once the swap has lost its name, nothing but the checkpoint says that these were replaced.
        files.directory.sync()?;
        files.directory.storage.rename(swap, &files.path(LOG))?;
        // If they cannot be written, they are rebuilt when needed.
        let stored = self
            .segment
            .recent
            .replace(&files)
            .unwrap_or_else(|_| self.segment.recent.after(Stored::default()));
        self.segment.set_stored(stored);
        Ok(())
    }
}

impl Log {
    /// Takes `cleaned`, and plans the checkpoint that swaps it in. Leaves it if retention has dropped
    /// part of what it replaces, which ends the pass.
    pub fn swap(&mut self, cleaned: &mut Option<Cleaned>) -> Option<Checkpoint> {
        let replaced = self.replaced_by(cleaned.as_ref()?)?;
        let cleaned = cleaned.take()?;
        let mut checkpoint = self.checkpoint(false).binding();
        let mut summary = cleaned.segment.summary;
        summary.stored = cleaned.segment.recent.after(Stored::default());
        checkpoint.state.segments.splice(replaced, [summary]);
        checkpoint.leave_out(&cleaned.replaces);
        checkpoint.cleaned = Some(cleaned);
        Some(checkpoint)
    }

    pub(crate) fn install(&mut self, cleaned: Cleaned) {
        let replaced = self.replaced_by(&cleaned).expect("no segment leaves during a checkpoint");
        self.segments.splice(replaced, [cleaned.segment]);
    }

    fn replaced_by(&self, cleaned: &Cleaned) -> Option<std::ops::Range<usize>> {
        let first =
            self.segments.iter().position(|segment| Arc::ptr_eq(&segment.files, &cleaned.replaces[0]))?;
        Some(first..first + cleaned.replaces.len())
    }
}

pub(crate) fn was_compacted(directory: &Directory) -> Result<bool, Error> {
    Ok(directory.storage.read(&directory.path().join(MARKER))?.is_some())
}

/// Finishes or undoes the swap whose file has this `base` and `extension`. `entries` is the directory's listing.
pub(crate) fn settle_swap(
    directory: &Directory,
    base: Offset,
    extension: &str,
    entries: &[(String, u64)],
    saved: Option<&State>,
) -> Result<(), Error> {
    let path = directory.file(base, extension);
    let mut fields = extension.split('.');
    let (Some(Ok(end)), Some(Ok(generation))) =
        (fields.next().map(str::parse), fields.next().map(str::parse::<u32>))
    else {
        return Err(Error::damaged(path, 0, "its name is not one that compaction gives"));
    };
    // With no checkpoint to ask, finishing is right either way: the file is whole.
    let listed = saved.is_none_or(|state| {
        state.segments.iter().any(|summary| (summary.base, summary.generation) == (base, generation))
    });
    if !listed {
        return directory.storage.remove(&path);
    }
    for (replaced, _) in entries.iter().filter_map(|(name, _)| parse_file_name(name)) {
        if (base..Offset(end)).contains(&replaced) {
            remove_segment(directory, replaced)?;
        }
    }
    directory.sync()?;
    directory.storage.rename(&path, &directory.file(base, LOG))
}
