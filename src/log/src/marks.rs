//! The high watermark, and the places that it may rise to.
//!
//! A read must know the position at which it ends, and looking that up could wait for the disk. So
//! the high watermark only stops where a write once ended.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use shardlog_wire::Offset;

use crate::Log;

/// With this many places remembered, every other one is forgotten.
pub(crate) const MOST_MARKS: usize = 512;

/// A place between two batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: Offset,
    /// The base offset of the segment, and the position in it. They count only while that segment
    /// goes on beyond `offset`.
    pub segment: Offset,
    pub position: u64,
    /// Bytes written before this place, from the high watermark that the log was opened with.
    /// Bytes that were cut since still count, so that it never falls.
    #[serde(skip)]
    pub bytes: u64,
}

impl Mark {
    /// Orders places in the files, where offsets cannot tell a segment's end from the next one's start.
    pub(crate) fn place(&self) -> (Offset, u64) {
        (self.segment, self.position)
    }
}

pub(crate) struct Marks {
    pub committed: Mark,
    /// Earlier written ends, rising, between the high watermark and the written end.
    above: VecDeque<Mark>,
}

impl Marks {
    pub fn new(committed: Mark) -> Self {
        Self { committed, above: VecDeque::new() }
    }

    /// The written end is about to leave `mark`.
    #[inline]
    pub fn remember(&mut self, mark: Mark) {
        if mark.offset > self.above.back().unwrap_or(&self.committed).offset {
            if self.above.len() == MOST_MARKS {
                let mut keep = false;
                self.above.retain(|_| {
                    keep = !keep;
                    keep
                });
            }
            self.above.push_back(mark);
        }
    }

    /// The log now ends at `end`.
    pub fn cut_back(&mut self, end: Mark) {
        self.above.retain(|mark| mark.offset < end.offset);
        if self.committed.offset >= end.offset {
            self.committed = end;
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.above.shrink_to_fit();
    }
}

impl Log {
    /// The high watermark: the written end, an earlier one, or the start.
    #[inline]
    pub fn committed(&self) -> Mark {
        self.marks.committed
    }

    /// The latest known place at or below `offset`, but never below the high watermark.
    #[inline]
    pub fn mark_at_or_below(&self, offset: Offset) -> Mark {
        let (written, Marks { committed, above }) = (self.written(), &self.marks);
        if offset >= written.offset {
            return written;
        }
        above.partition_point(|mark| mark.offset <= offset).checked_sub(1).map_or(*committed, |at| above[at])
    }

    /// Raises the high watermark to [`mark_at_or_below`](Self::mark_at_or_below) `offset`.
    #[inline]
    pub fn commit(&mut self, offset: Offset) {
        let mark = self.mark_at_or_below(offset);
        if mark.offset > self.marks.committed.offset {
            self.marks.committed = mark;
            while self.marks.above.pop_front_if(|passed| passed.offset <= mark.offset).is_some() {}
            self.transactions.settle(mark.offset);
            self.changes += 1;
        }
    }

    /// Raises the high watermark to `offset` itself, which is the log's start or a segment's end:
    /// either way, nothing before it may be read from a segment that goes on beyond it.
    pub(crate) fn commit_boundary(&mut self, offset: Offset) {
        self.commit(offset);
        let committed = &mut self.marks.committed;
        if committed.offset < offset {
            let next = self.segments.partition_point(|segment| segment.summary.end <= offset);
            *committed =
                Mark { offset, segment: self.segments[next].summary.base, position: 0, ..*committed };
            self.transactions.settle(offset);
            self.changes += 1;
        }
    }

    pub(crate) fn uncommitted_bytes(&self) -> u64 {
        let committed = self.marks.committed;
        let beyond = self.segments.iter().map(|segment| &segment.summary);
        beyond
            .filter(|summary| summary.end > committed.offset)
            .map(|summary| {
                summary.size.saturating_sub(if summary.base == committed.segment {
                    committed.position
                } else {
                    0
                })
            })
            .sum()
    }
}
