//! Works out what a cut leaves of a segment, reading only from the last index entry before it.
//! Changes no file. Blocks.

use shardlog_wire::Offset;

use crate::Error;
use crate::scan::Scanner;
use crate::segment::{Segment, SegmentFiles};

/// The last segment that has a batch wholly before `end`: its place in `segments`, and what it would
/// be with only such batches. That has a new handle on the same files, and all index entries in memory.
pub(super) fn last_before(
    segments: &[Segment],
    end: Offset,
    interval_bytes: u64,
) -> Result<Option<(usize, Segment)>, Error> {
    for (index, segment) in segments.iter().enumerate().rev() {
        if segment.summary.base < end && segment.summary.size > 0 {
            let prefix = prefix(segment, end, interval_bytes)?;
            if prefix.summary.size > 0 {
                return Ok(Some((index, prefix)));
            }
        }
    }
    Ok(None)
}

fn prefix(whole: &Segment, end: Offset, interval_bytes: u64) -> Result<Segment, Error> {
    let mut entries = whole.all_entries(interval_bytes)?;
    let (position, newest) = entries.cut_back(whole.files.relative(end));
    let summary = whole.summary.rewound(position, newest);
    let mut prefix = Segment::new(SegmentFiles::new(&whole.files.directory, summary.base), summary);
    (prefix.recent, prefix.is_cut) = (entries, true);
    let mut scanner = Scanner::open(&whole.files, position..whole.summary.size)?;
    while prefix.summary.end < end
        && let Some(batch) = scanner.next_batch()?.filter(|batch| batch.header.end_offset() <= end)
    {
        prefix.track(&batch.header, interval_bytes);
    }
    prefix.keep_aborts_of(whole)?;
    Ok(prefix)
}
