//! Opening a log, after a clean stop or a crash. Blocks.
//!
//! What the checkpoint covers was durable: it is not read, and if its files are not all there,
//! that is damage and the log does not open. What follows may be torn: it is scanned, and cut at
//! the first batch that is not sound.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardlog_wire::Offset;
use shardlog_wire::batch::HEADER_BYTES;

use crate::checkpoint::State;
use crate::compaction::settle_swap;
use crate::directory::{
    EXTENSIONS, LOG, Marker, OFFSET_INDEX, TIME_INDEX, TRANSACTION_INDEX, parse_file_name,
};
use crate::error::Context;
use crate::marks::Marks;
use crate::padding::{Padding, is_padded};
use crate::producers::Producers;
use crate::replicate::Gaps;
use crate::scan::Scanner;
use crate::segment::{Segment, SegmentFiles, Summary};
use crate::{Directory, Error, Log, LogConfig, Mark};

/// What opening a log took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    pub scanned_bytes: u64,
    pub cut_bytes: u64,
    /// Somebody found damage in it, where recovery does not read.
    pub is_suspect: bool,
}

/// The sizes of a segment's files, where they exist.
#[derive(Clone, Copy, Default)]
struct Sizes {
    log: Option<u64>,
    offsets: Option<u64>,
    times: Option<u64>,
    aborts: u64,
}

/// What is in a log's directory.
struct Survey {
    segments: BTreeMap<Offset, Sizes>,
    compacted: bool,
    gaps: bool,
    cutting: bool,
    is_suspect: bool,
}

impl Log {
    /// Opens the log in a directory that exists, making its first segment if need be.
    pub fn open(
        directory: Arc<Directory>,
        config: Arc<LogConfig>,
        now_ms: i64,
    ) -> Result<(Self, Recovery), Error> {
        directory.storage.file_system(directory.data_dir())?;
        let saved = State::read(&directory)?;
        let Survey { segments: mut found, compacted, gaps, cutting, is_suspect } =
            survey(&directory, saved.as_ref())?;
        if cutting {
            directory.sync()?;
        }
        // Compaction's work is scanned only if the checkpoint was removed.
        let scans_compacted = compacted && saved.is_none();
        let State { start, committed, segments: summaries, epochs, producers, compaction, transactions } =
            saved.unwrap_or_default();
        let mut log = Self {
            producers: Producers::new(directory.storage.clone(), producers),
            directory,
            config,
            segments: Vec::new(),
            start,
            marks: Marks::new(committed),
            transactions,
            epochs,
            compaction,
            pending: Vec::new(),
            bytes_written: 0,
            opened: None,
            last_block: Vec::new(),
            padding: Padding::default(),
            torn: false,
            roll_wanted: false,
            gaps: if gaps { Gaps::Marked } else { Gaps::None },
            jitter: fastrand::f64(),
            synced: summaries.last().map_or(Offset(0), |last| last.end),
            synced_name: summaries.last().map(|last| last.base),
            changes: 0,
            saved_changes: 0,
            saved_bytes: 0,
            checkpointed: summaries.last().map_or(Mark::default(), Summary::end_mark),
            dropped: Vec::new(),
        };
        let mut recovery = Recovery { is_suspect, ..Recovery::default() };
        log.restore(&summaries, &mut found, &mut recovery)?;
        log.bytes_written = log.uncommitted_bytes();
        log.saved_bytes = log.bytes_written;
        log.scan_tail(found, scans_compacted, now_ms, &mut recovery)?;
        if log.segments.is_empty() {
            let files = SegmentFiles::new(&log.directory, Offset(0));
            files.create()?;
            log.segments.push(Segment::new(files, Summary::empty(Offset(0), now_ms)));
        }
        log.start = log.start.max(log.segments[0].summary.base);
        log.epochs.cut_front(log.start);
        log.commit_boundary(log.start);
        if scans_compacted {
            // So that a cut makes a checkpoint first, and a crash in it cannot leave what passes for a gap.
            log.checkpointed = log.written();
        }
        if cutting {
            let files = &log.active().files;
            files.open_apart()?.sync().synced(&files.path(LOG))?;
            log.directory.clear_marker(Marker::Cutting)?;
        }
        Ok((log, recovery))
    }

    /// Takes over the segments that the checkpoint lists. Leaves in `found` the last of them, and
    /// those that came later.
    fn restore(
        &mut self,
        summaries: &[Summary],
        found: &mut BTreeMap<Offset, Sizes>,
        recovery: &mut Recovery,
    ) -> Result<(), Error> {
        let Some(last) = summaries.last() else { return Ok(()) };
        let any_later = found.range(last.base + 1..).next().is_some();
        for summary in summaries {
            let files = SegmentFiles::new(&self.directory, summary.base);
            let sizes = found.get(&summary.base).copied().unwrap_or_default();
            match sizes.log {
                // Retention got further than its checkpoint, or somebody made room by hand.
                None if self.segments.is_empty() && (summary != last || any_later) => {
                    self.changes += 1;
                    continue;
                }
                None => return Err(Error::damaged(files.path(LOG), 0, "the file is missing")),
                Some(size) if summary != last && cut_padding(&files, summary.size, size)? => {}
                Some(size) if size < summary.size || size > summary.size && summary != last => {
                    return Err(Error::damaged(
                        files.path(LOG),
                        size.min(summary.size),
                        format!("it had {} bytes", summary.size),
                    ));
                }
                Some(_) => {}
            }
            let mut segment = Segment::new(files, *summary);
            segment.check_aborts(sizes.aborts)?;
            self.mend_indexes(&mut segment, sizes, summary != last, recovery)?;
            self.segments.push(segment);
        }
        let unlisted =
            |base: &&Offset| summaries.binary_search_by_key(*base, |summary| summary.base).is_err();
        let unlisted: Vec<_> = found.range(..last.base).map(|(base, _)| base).filter(unlisted).collect();
        if !unlisted.is_empty() {
            // Or a crash could bring back the checkpoint before, which lists them.
            self.directory.sync()?;
        }
        for &base in unlisted {
            // Retention or compaction had dropped it.
            remove_segment(&self.directory, base)?;
        }
        *found = found.split_off(&last.base);
        Ok(())
    }

    /// Index files of the right sizes are checked only when they are first read.
    fn mend_indexes(
        &mut self,
        segment: &mut Segment,
        sizes: Sizes,
        sealed: bool,
        recovery: &mut Recovery,
    ) -> Result<(), Error> {
        let summary = segment.summary;
        let files = [
            (OFFSET_INDEX, sizes.offsets, summary.stored.offsets.len),
            (TIME_INDEX, sizes.times, summary.stored.times.len),
        ];
        if files.iter().any(|&(_, size, stored)| size < Some(stored.into())) {
            *segment = Segment::reindex(&segment.files, summary.size, self.config.index_interval_bytes)?;
            if sealed {
                segment.index_newest();
            }
            let rebuilt = &mut segment.summary;
            (rebuilt.created_ms, rebuilt.written_ms, rebuilt.generation) =
                (summary.created_ms, summary.written_ms, summary.generation);
            rebuilt.transactions = summary.transactions;
            segment.set_stored(segment.recent.replace(&segment.files)?);
            recovery.scanned_bytes += summary.size;
            self.changes += 1;
            return Ok(());
        }
        // A checkpoint that did not finish may have added entries.
        for (extension, _, stored) in
            files.into_iter().filter(|&(_, size, stored)| size > Some(stored.into()))
        {
            let path = segment.files.path(extension);
            self.directory.storage.open(&path)?.truncate(stored.into()).on("truncate", &path)?;
        }
        Ok(())
    }

    fn scan_tail(
        &mut self,
        found: BTreeMap<Offset, Sizes>,
        scans_compacted: bool,
        now_ms: i64,
        recovery: &mut Recovery,
    ) -> Result<(), Error> {
        let (mut cut, mut removed) = (false, false);
        for (base, sizes) in found {
            let size = sizes.log.unwrap_or(0);
            match self.segments.last_mut() {
                Some(previous) if previous.summary.base == base => {}
                // A roll failed after making it, and the segment before went on.
                Some(previous) if size == 0 && previous.summary.end > base => {
                    remove_segment(&self.directory, base)?;
                    removed = true;
                    continue;
                }
                // Each segment starts where the one before ended. If not, that one lost its tail.
                Some(previous)
                    if cut
                        || previous.summary.end > base
                        || previous.summary.end < base && !scans_compacted =>
                {
                    tracing::warn!(
                        "{} follows a torn write, and is removed",
                        self.directory.file(base, LOG).display()
                    );
                    remove_segment(&self.directory, base)?;
                    recovery.cut_bytes += size;
                    (cut, removed) = (true, true);
                    continue;
                }
                previous => {
                    if let Some(previous) = previous {
                        previous.index_newest();
                    }
                    let segment =
                        Segment::new(SegmentFiles::new(&self.directory, base), Summary::empty(base, now_ms));
                    if size > 0 || (sizes.offsets, sizes.times) != (Some(0), Some(0)) {
                        segment.recent.replace(&segment.files)?;
                    }
                    self.changes += u64::from(!self.segments.is_empty());
                    self.segments.push(segment);
                }
            }
            if size > self.active().summary.size {
                let gaps_allowed = scans_compacted || self.gaps == Gaps::Marked;
                cut = self.scan_active(size, gaps_allowed, now_ms, recovery)?;
            }
        }
        // Or another crash could bring them back, behind records written from now on.
        if removed { self.directory.sync() } else { Ok(()) }
    }

    /// Reads the last segment on to `size`. Returns whether it had to be cut.
    fn scan_active(
        &mut self,
        size: u64,
        gaps_allowed: bool,
        now_ms: i64,
        recovery: &mut Recovery,
    ) -> Result<bool, Error> {
        let is_oldest = self.segments.len() == 1;
        let segment = self.segments.last_mut().expect("the caller added one");
        let from = segment.summary.size;
        let mut scanner = Scanner::open(&segment.files, from..size)?;
        let fault = loop {
            let (header, body) = match scanner.next_batch() {
                Ok(Some(batch)) => (batch.header, &batch.bytes[HEADER_BYTES..]),
                Ok(None) => break None,
                Err(Error::Damaged { what, .. }) => break Some(what),
                Err(error) => return Err(error),
            };
            // The CRC does not cover the offset.
            let (base, due) = (header.base_offset, segment.summary.end);
            let may_differ = gaps_allowed && (base > due || is_oldest && segment.summary.size == 0);
            if base != due && !may_differ {
                break Some(format!("offset {base} comes where {due} was due"));
            }
            if let Some(producer) = header.producer() {
                self.producers.record(producer, (&header, body), self.marks.committed.offset, base, now_ms);
            }
            self.epochs.follow(&header, due);
            self.transactions.track(segment, &header, body);
            segment.track(&header, self.config.index_interval_bytes);
        };
        let sound = segment.summary.size;
        (segment.summary.written_ms, segment.reserved) = (now_ms, true);
        recovery.scanned_bytes += size - from;
        self.bytes_written += sound - from;
        self.changes += 1;
        let Some(fault) = fault else { return Ok(false) };
        if cut_padding(&segment.files, sound, size)? {
            recovery.scanned_bytes -= size - sound;
            return Ok(false);
        }

        let path = segment.files.path(LOG);
        tracing::warn!("{} ends in a torn write ({fault}); cut from {size} bytes to {sound}", path.display());
        let file = segment.files.open_apart()?;
        file.truncate(sound).on("truncate", &path)?;
        file.sync().synced(&path)?;
        recovery.cut_bytes += size - sound;
        Ok(true)
    }
}

/// If all that follows the `sound` bytes of a file is padding, cuts that off and returns true.
fn cut_padding(files: &SegmentFiles, sound: u64, size: u64) -> Result<bool, Error> {
    if size == sound {
        return Ok(false);
    }
    let (file, path) = (files.open_apart()?, files.path(LOG));
    let is_padding = is_padded(sound, size, |into, at| file.read_at(into, at)).on("read", &path)?;
    if is_padding {
        file.truncate(sound).on("truncate", &path)?;
    }
    Ok(is_padding)
}

/// Lists the segments, after finishing or undoing whatever a crash interrupted.
fn survey(directory: &Directory, saved: Option<&State>) -> Result<Survey, Error> {
    let storage = &directory.storage;
    let mut found = BTreeMap::<Offset, Sizes>::new();
    let entries = storage.disk.list(directory.path()).on("list", directory.path())?;
    for (name, size) in &entries {
        match parse_file_name(name) {
            Some((base, LOG)) => found.entry(base).or_default().log = Some(*size),
            Some((base, OFFSET_INDEX)) => found.entry(base).or_default().offsets = Some(*size),
            Some((base, TIME_INDEX)) => found.entry(base).or_default().times = Some(*size),
            Some((base, TRANSACTION_INDEX)) => found.entry(base).or_default().aborts = *size,
            Some((base, extension)) if extension.ends_with(".swap") => {
                settle_swap(directory, base, extension, &entries, saved)?;
                return survey(directory, saved);
            }
            Some(_) if name.ends_with(".deleted") || name.ends_with(".cleaned") => {
                storage.remove(&directory.path().join(name))?
            }
            _ => {}
        }
    }
    for (&base, _) in found.iter().filter(|(_, sizes)| sizes.log.is_none()) {
        remove_segment(directory, base)?;
    }
    found.retain(|_, sizes| sizes.log.is_some());
    let has = |marker: Marker| entries.iter().any(|(name, _)| name == marker.name());
    Ok(Survey {
        segments: found,
        compacted: has(Marker::Compacted),
        gaps: has(Marker::Gaps),
        cutting: has(Marker::Cutting),
        is_suspect: has(Marker::Suspect),
    })
}

pub(crate) fn remove_segment(directory: &Directory, base: Offset) -> Result<(), Error> {
    EXTENSIONS
        .into_iter()
        .try_for_each(|extension| directory.storage.remove(&directory.file(base, extension)))
}
