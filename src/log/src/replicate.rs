//! Appending as a follower: the leader's batches, byte for byte.
//!
//! The leader's log may be compacted, so offsets may have gaps. A gap always lies within a segment,
//! which starts where the one before ended: that is how recovery tells it from a lost tail.

use bytes::Bytes;
use shardlog_wire::Offset;
use shardlog_wire::batch::{Accepted, Batch, HEADER_BYTES, batches};

use crate::Log;

/// Why a leader's batch cannot follow what the log holds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the leader sent a corrupt batch: {0}")]
    Corrupt(String),
    #[error("the leader sent a batch that starts at offset {base}, below the end of this log")]
    Overlaps { base: Offset },
}

/// Whether recovery knows that a batch need not start where the one before ended. Otherwise it
/// takes that for damage, since no CRC covers a batch's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gaps {
    None,
    /// The marker must be made before the next write.
    Queued,
    Marked,
}

impl Log {
    /// Queues a leader's batches as they are, for [`write`](Self::write). A partial last batch is
    /// ignored. The batches before a faulty one stay queued.
    pub fn replicate(&mut self, records: Bytes, now_ms: i64) -> Result<(), Mismatch> {
        let (committed, written) = (self.committed().offset, self.written().offset);
        let mut all = batches(&records).peekable();
        while let Some(batch) = all.next() {
            let batch = batch.map_err(|error| Mismatch::Corrupt(error.to_string()))?;
            let (header, due) = (batch.header, self.assigned());
            self.check_copy(&batch, due)?;
            // Only the next batch can tell a damaged offset from a gap.
            if header.base_offset > due
                && matches!(all.peek(), Some(Ok(next)) if next.header.base_offset < header.end_offset())
            {
                let base = header.base_offset;
                return Err(Mismatch::Corrupt(format!(
                    "it claims offset {base}, which is past the next one's"
                )));
            }
            if header.base_offset != due && self.gaps == Gaps::None {
                self.gaps = Gaps::Queued;
            }
            if let Some(producer) = header.producer() {
                self.producers.record(
                    producer,
                    (&header, &batch.bytes[HEADER_BYTES..]),
                    committed,
                    written,
                    now_ms,
                );
            }
            self.epochs.follow(&header, due);
            self.pending.push(Accepted { header, body: records.slice_ref(&batch.bytes[HEADER_BYTES..]) });
        }
        Ok(())
    }

    fn check_copy(&self, batch: &Batch, due: Offset) -> Result<(), Mismatch> {
        let (base, end) = (batch.header.base_offset, batch.header.end_offset());
        if !batch.crc_is_right() {
            return Err(Mismatch::Corrupt(format!("the one at offset {base} does not match its CRC")));
        }
        if base < Offset(0) || end <= base {
            return Err(Mismatch::Corrupt(format!("it claims the offsets from {base} up to {end}")));
        }
        // A log's start may lie within a batch.
        let is_first = || self.pending.is_empty() && self.segments.len() == 1 && self.size() == 0;
        if base >= due || end > due && is_first() { Ok(()) } else { Err(Mismatch::Overlaps { base }) }
    }
}
