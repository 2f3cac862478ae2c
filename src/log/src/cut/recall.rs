//! Takes producer state back to a cut. Blocks.
//!
//! What is remembered of a producer reaches back before the high watermark, so usually nothing is
//! read. After an unclean election, its earlier batches are looked for from the cut backwards.

use foldhash::HashMap;
use shardlog_wire::{Offset, ProducerId};

use crate::Error;
use crate::producers::{Earlier, ProducerState};
use crate::scan::Scanner;
use crate::segment::Segment;

/// The first stretch to read. Each is twice as long as the one before.
const STRETCH_BYTES: u64 = 256 << 10;

/// `left` is the log that the cut at `end` leaves.
pub(super) fn cut_producers<'a>(
    states: &mut Vec<(ProducerId, ProducerState)>,
    end: Offset,
    left: impl DoubleEndedIterator<Item = &'a Segment>,
) -> Result<(), Error> {
    let mut wanted: HashMap<ProducerId, Earlier> =
        states.iter_mut().filter_map(|(id, state)| Some((*id, state.truncate(end)?))).collect();
    let (mut read_from, mut stretch_bytes) = (end, STRETCH_BYTES);
    'segments: for segment in left.rev() {
        let (mut entries, mut until) = (None, segment.summary.size);
        while until > 0 {
            if wanted.values().all(|earlier| earlier.is_complete(read_from)) {
                break 'segments;
            }
            let entries = entries.get_or_insert_with(|| segment.known_entries().unwrap_or_default());
            let from = entries.position_at_or_before(until.saturating_sub(stretch_bytes));
            let mut scanner = Scanner::open(&segment.files, from..until)?;
            while let Some(batch) = scanner.next_batch()? {
                read_from = read_from.min(batch.header.base_offset);
                if let Some(producer) = batch.header.producer()
                    && let Some(earlier) = wanted.get_mut(&producer.id)
                {
                    earlier.offer(producer, &batch.header);
                }
            }
            (until, stretch_bytes) = (from, stretch_bytes.saturating_mul(2));
        }
    }
    states.retain_mut(|(id, state)| wanted.remove(id).is_none_or(|earlier| state.recall(earlier)));
    Ok(())
}
