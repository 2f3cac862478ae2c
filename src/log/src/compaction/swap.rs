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
use crate::directory::{LOG, Marker, parse_file_name};
use crate::error::Context;
use crate::recovery::remove_segment;
use crate::segment::{Segment, SegmentFiles, Summary};
use crate::{Checkpoint, Directory, DiskFile, Error, Log, Trash};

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
        summary.transactions.since = group.iter().find_map(|(_, it)| it.transactions.since);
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

    pub fn finish(mut self, group: Vec<Source>, cuts: u64) -> Result<Cleaned, Error> {
        self.write()?;
        let Self { mut segment, file, mut temporary, .. } = self;
        let (files, cleaned) = (&segment.files, segment.files.path("log.cleaned"));
        // Not fatal: nothing depends on this file yet.
        file.sync().on("sync", &cleaned)?;
        let last = &group[group.len() - 1].1;
        let swap = swap_path(&segment, last.end.max(last.base + 1));
        files.check_current()?;
        files.directory.storage.rename(&cleaned, &swap)?;
        temporary.path = Some(swap);
        files.directory.sync()?;
        segment.index_newest();
        let replaces = group.into_iter().map(|(files, _)| files).collect();
        Ok(Cleaned { segment, replaces, temporary, cuts: Some(cuts) })
    }
}

/// For a segment that replaces all that start from its base up to `end`.
fn swap_path(segment: &Segment, end: Offset) -> PathBuf {
    segment.files.path(&format!("{end}.{}.swap", segment.summary.generation))
}

/// The end and the generation in the extension that [`swap_path`] gives.
pub(crate) fn parse_swap(extension: &str) -> Option<(Offset, u32)> {
    let (end, generation) = extension.strip_suffix(".swap")?.split_once('.')?;
    Some((Offset(end.parse().ok()?), generation.parse().ok()?))
}

/// A cleaned segment that is ready for step 3. Dropping it removes its file, which blocks.
pub struct Cleaned {
    pub(crate) segment: Segment,
    replaces: Vec<Arc<SegmentFiles>>,
    temporary: Temporary,
    /// As its pass found them. `None` if it is not compaction's.
    cuts: Option<u64>,
}

impl Cleaned {
    /// An empty segment at `base`, to replace a whole log. Blocks.
    pub(crate) fn blank(
        directory: &Arc<Directory>,
        base: Offset,
        replaces: Vec<Arc<SegmentFiles>>,
        now_ms: i64,
    ) -> Result<Self, Error> {
        let mut summary = Summary::empty(base, now_ms);
        // Unlike that of any segment or swap that had this base before, known to us or not.
        summary.generation = fastrand::u32(1 << 16..);
        let segment = Segment::new(SegmentFiles::new(directory, base), summary);
        let path = swap_path(&segment, Offset(i64::MAX));
        let temporary = Temporary { directory: directory.clone(), path: Some(path.clone()) };
        directory.storage.write(&path, &[])?;
        directory.sync()?;
        Ok(Self { segment, replaces, temporary, cuts: None })
    }

    /// From here on the checkpoint may list it, so only recovery may remove its file.
    pub(crate) fn keep(&mut self) -> PathBuf {
        self.temporary.path.take().expect("a swap is committed once")
    }

    /// Step 4.
    pub(crate) fn swap_in(&mut self, swap: &std::path::Path, trash: &mut Trash) -> Result<(), Error> {
        let files = self.segment.files.clone();
        if self.cuts.is_some() {
            // Not before there is a checkpoint: without one, a lost tail would pass for a gap. It
            // matters only if that is removed by hand, so a full disk may leave it to the next swap.
            drop(files.directory.set_marker(Marker::Compacted));
        }
        self.replaces.iter().try_for_each(|replaced| trash.add(replaced))?;
        // Once the swap has lost its name, nothing but the checkpoint says that these were replaced.
        files.directory.sync()?;
        files.directory.storage.rename(swap, &files.path(LOG))?;
        self.segment.replace_indexes();
        Ok(())
    }
}

impl Log {
    /// Takes `cleaned`, and plans the checkpoint that swaps it in. Leaves it if retention has dropped
    /// part of what it replaces, or the log was cut, which ends the pass.
    pub fn swap(&mut self, cleaned: &mut Option<Cleaned>) -> Option<Checkpoint> {
        let replaced = self.replaced_by(cleaned.as_ref()?)?;
        let cleaned = cleaned.take_if(|cleaned| cleaned.cuts == Some(self.directory.cuts()))?;
        // No place within the group keeps its position.
        self.commit_boundary(self.segments[replaced.end - 1].summary.end);
        let mut checkpoint = self.checkpoint(false).binding();
        checkpoint.state.segments.splice(replaced, [cleaned.segment.summary_when_stored()]);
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

/// Finishes or undoes the swap whose file has this `base` and `extension`. `entries` is the directory's listing.
pub(crate) fn settle_swap(
    directory: &Directory,
    base: Offset,
    extension: &str,
    entries: &[(String, u64)],
    saved: Option<&State>,
) -> Result<(), Error> {
    let path = directory.file(base, extension);
    let Some((end, generation)) = parse_swap(extension) else {
        return Err(Error::damaged(path, 0, "its name is not one that compaction gives"));
    };
    let listed = match saved {
        Some(state) => {
            state.segments.iter().any(|summary| (summary.base, summary.generation) == (base, generation))
        }
        // The checkpoint was removed by hand, or there never was one. In the first case the group
        // may be gone already, and finishing is right either way: the file is whole.
        None => directory.has_marker(Marker::Compacted)?,
    };
    if !listed {
        return directory.storage.remove(&path);
    }
    // The checkpoint that decided this may not be durable yet.
    directory.sync()?;
    for (replaced, _) in entries.iter().filter_map(|(name, _)| parse_file_name(name)) {
        if (base..end).contains(&replaced) {
            remove_segment(directory, replaced)?;
        }
    }
    directory.sync()?;
    directory.storage.rename(&path, &directory.file(base, LOG))
}
