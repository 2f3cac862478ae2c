//! Dropping a log's newest records, or all of them, safely against a crash at any step.
//!
//! To drop the newest:
//!
//! 1. If the checkpoint covers any of them, a durable one that does not takes its place. From then
//!    on they are a tail like any other, of which recovery keeps some start.
//! 2. The later segments are renamed `*.deleted`, and the last one that stays is shortened.
//! 3. That is made durable, before anything new is written. A marker tells recovery to do so, should
//!    the process end first.
//!
//! So the usual cut, of a few batches after a failover, takes one fsync. The next write starts a
//! new segment: a fetch may still be sending the positions that were cut.
//!
//! To drop all, an empty segment is swapped in for all the others, as compaction would do it.

mod prefix;
mod recall;

use std::sync::Arc;

use shardlog_wire::{LeaderEpoch, Offset};

use crate::compaction::Progress;
use crate::directory::{LOG, Marker};
use crate::epochs::Epochs;
use crate::error::Context;
use crate::marks::Marks;
use crate::producers::Producers;
use crate::segment::{Segment, SegmentFiles};
use crate::{Checkpoint, Cleaned, Error, Log, Mark, Saved, Trash};

/// A truncation or a restart. Give its result to [`Log::cut_done`].
pub struct Cut {
    /// `None` if there is nothing to drop.
    work: Option<Work>,
    latest_epoch: Option<LeaderEpoch>,
    trash: Trash,
}

pub struct CutDone {
    outcome: Result<Option<Left>, Error>,
    latest_epoch: Option<LeaderEpoch>,
    trash: Trash,
}

#[derive(Clone, Copy)]
enum Goal {
    Truncate(Offset),
    Restart(Offset),
}

struct Work {
    goal: Goal,
    segments: Vec<Segment>,
    /// Segments that have left the log, but still have their names.
    dropped: Vec<Arc<SegmentFiles>>,
    /// Of the log as it is. The cut makes it one of the log that is left, and runs it if need be.
    checkpoint: Checkpoint,
    checkpointed: Mark,
    interval_bytes: u64,
    now_ms: i64,
}

/// What is left of the log.
struct Left {
    /// How many of the oldest segments stay as they are, before `last`.
    untouched: usize,
    last: Segment,
    checkpoint: Checkpoint,
    how: How,
}

#[derive(Clone, Copy, PartialEq)]
enum How {
    AboveCheckpoint,
    BelowCheckpoint,
    Emptied,
}

impl Log {
    /// Plans to drop all from `end` on; a batch that straddles it goes whole. If that leaves no
    /// batch, the log goes on at its start, or at `end` if that is lower.
    ///
    /// No checkpoint or sync may be under way and no batch queued, from now until
    /// [`cut_done`](Self::cut_done). A read of what is being cut ends with [`Error::Retired`].
    pub fn truncate(&mut self, end: Offset, now_ms: i64) -> Cut {
        self.plan_cut((end < self.written().offset).then_some(Goal::Truncate(end)), now_ms)
    }

    /// Plans to drop everything, producers and epochs too, and go on at `start`, which may be above
    /// or below the present end. The rules of [`truncate`](Self::truncate) apply.
    pub fn restart_at(&mut self, start: Offset, now_ms: i64) -> Cut {
        self.plan_cut(Some(Goal::Restart(start)), now_ms)
    }

    fn plan_cut(&mut self, goal: Option<Goal>, now_ms: i64) -> Cut {
        assert!(self.pending.is_empty(), "a log is cut only once its queue is written");
        let work = goal.map(|goal| {
            self.directory.count_cut();
            Work {
                goal,
                segments: self.segments.clone(),
                dropped: self.dropped.clone(),
                checkpoint: self.snapshot(false),
                checkpointed: self.checkpointed,
                interval_bytes: self.config.index_interval_bytes,
                now_ms,
            }
        });
        Cut { work, latest_epoch: self.epochs.latest(), trash: Trash::new(self.directory.storage.clone()) }
    }

    /// Ends a cut, after which all that is left is synced. After an error that is not
    /// [`Error::Fatal`] the log is as it was. The files in the trash are the caller's to remove.
    pub fn cut_done(
        &mut self,
        CutDone { outcome, latest_epoch, trash }: CutDone,
    ) -> (Result<(), Error>, Trash) {
        let begun_meanwhile = self.epochs.latest().filter(|&epoch| Some(epoch) != latest_epoch);
        match outcome {
            Err(error) => return (Err(error), trash),
            Ok(Some(left)) => self.adopt(left),
            Ok(None) => {}
        }
        if let Some(epoch) = begun_meanwhile {
            self.begin_epoch(epoch);
        }
        (Ok(()), trash)
    }

    fn adopt(&mut self, Left { untouched, last, checkpoint, how }: Left) {
        // For a compaction pass that was planned meanwhile.
        self.directory.count_cut();
        self.segments.truncate(untouched);
        self.segments.push(last);
        let end = self.written();
        if how != How::AboveCheckpoint {
            self.take_in(&checkpoint);
            self.checkpointed = end;
        }
        if how == How::Emptied {
            self.dropped.clear();
            self.marks = Marks::new(end);
        }
        self.marks.cut_back(end);
        let state = checkpoint.state;
        self.producers = Producers::new(self.directory.storage.clone(), state.producers);
        (self.start, self.epochs, self.compaction) = (state.start, state.epochs, state.compaction);
        self.transactions = state.transactions;
        (self.synced, self.synced_name) = (end.offset, Some(end.segment));
        (self.opened, self.torn, self.roll_wanted) = (None, false, false);
        self.last_block.clear();
        self.padding.note_gone();
        self.changes += 1;
    }
}

impl Cut {
    /// Blocks. The cut is durable on return.
    pub fn run(self) -> CutDone {
        let Self { work, latest_epoch, mut trash } = self;
        let outcome = work.map(|work| work.run(&mut trash)).transpose();
        CutDone { outcome, latest_epoch, trash }
    }
}

impl Work {
    fn run(mut self, trash: &mut Trash) -> Result<Left, Error> {
        let state = &mut self.checkpoint.state;
        let end = match self.goal {
            Goal::Truncate(end) => end,
            Goal::Restart(start) => {
                state.producers.clear();
                return self.empty(start, trash);
            }
        };
        match prefix::last_before(&self.segments, end, self.interval_bytes)? {
            Some((untouched, last)) if last.summary.end > state.start => self.shorten(untouched, last, trash),
            _ => {
                let start = end.min(state.start);
                recall::cut_producers(&mut state.producers, start, [].iter())?;
                self.empty(start, trash)
            }
        }
    }

    /// `last` is what stays of the segment after the `untouched` ones.
    fn shorten(self, untouched: usize, mut last: Segment, trash: &mut Trash) -> Result<Left, Error> {
        let Self { segments, mut checkpoint, checkpointed, .. } = self;
        let (old, later) = (&segments[untouched].files, &segments[untouched + 1..]);
        let (directory, end) = (&old.directory, last.summary.end_mark());

        let state = &mut checkpoint.state;
        recall::cut_producers(&mut state.producers, end.offset, segments[..untouched].iter().chain([&last]))?;
        state.epochs.truncate(end.offset);
        state.compaction.cut_back(end.offset);
        state.segments.splice(untouched.., [last.summary_when_stored()]);
        if state.committed.offset >= end.offset {
            state.committed = end;
        }
        let left = Vec::from_iter(segments[..untouched].iter().chain([&last]));
        state.transactions.cut_back(end.offset, state.committed.offset, &left)?;
        checkpoint.leave_out(&files_of(&segments[untouched..]));
        checkpoint.aborts.extend(last.aborted_index().filter(|_| last.aborts.is_some()));
        checkpoint.flush.cut_back(end);

        let file = old.open_apart()?;
        directory.set_marker(Marker::Cutting)?;
        let how =
            if end.place() < checkpointed.place() { How::BelowCheckpoint } else { How::AboveCheckpoint };
        if how == How::BelowCheckpoint {
            checkpoint = save(checkpoint, trash)?;
            directory.sync().map_err(Error::into_fatal)?;
        } else {
            // It is synced below.
            checkpoint.flush.unsynced.retain(|files| !Arc::ptr_eq(files, old));
            checkpoint.flush.run()?;
        }

        // There is no way back from here, so nothing that must succeed needs space.
        let mut cut = || {
            old.retire();
            later.iter().rev().try_for_each(|segment| trash.add(&segment.files))?;
            file.truncate(end.position).with("truncate", || old.path(LOG))?;
            file.sync().synced(&old.path(LOG))?;
            if later.is_empty() { Ok(()) } else { directory.sync() }
        };
        cut().map_err(Error::into_fatal)?;
        // If it stays, it costs the next start two syncs.
        drop(directory.clear_marker(Marker::Cutting));
        last.replace_indexes();
        Ok(Left { untouched, last, checkpoint, how })
    }

    fn empty(self, start: Offset, trash: &mut Trash) -> Result<Left, Error> {
        let Self { segments, mut dropped, mut checkpoint, now_ms, .. } = self;
        dropped.extend(files_of(&segments));
        checkpoint.leave_out(&dropped);
        checkpoint.flush.unsynced.clear();
        let blank = Cleaned::blank(&checkpoint.flush.directory, start, dropped, now_ms)?;
        let state = &mut checkpoint.state;
        (state.start, state.committed) = (start, blank.segment.summary.end_mark());
        (state.epochs, state.compaction) = (Epochs::default(), Progress::default());
        state.transactions = Default::default();
        state.segments = vec![blank.segment.summary];
        checkpoint.cleaned = Some(blank);

        let mut checkpoint = save(checkpoint.binding(), trash)?;
        let last = checkpoint.cleaned.take().expect("a checkpoint that succeeds keeps it").segment;
        Ok(Left { untouched: 0, last, checkpoint, how: How::Emptied })
    }
}

fn files_of(segments: &[Segment]) -> Vec<Arc<SegmentFiles>> {
    segments.iter().map(|segment| segment.files.clone()).collect()
}

fn save(checkpoint: Checkpoint, trash: &mut Trash) -> Result<Checkpoint, Error> {
    let Saved { checkpoint, outcome, trash: replaced } = checkpoint.run();
    *trash = replaced;
    outcome.map(|()| checkpoint)
}
