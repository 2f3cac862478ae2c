//! What may follow a segment's last batch in its file, until the next write replaces it.
//!
//! The kernel sizes the page cache's folios by the write that first touches them, so appends of a few KiB get folios
//! of a page or two. Most of such an append's cost is for each folio, and so is most of write-back's. A busy log
//! therefore fills its file up to the next 64 KiB, which about halves both. Direct I/O pads to a whole block because
//! it must.

use std::io;
use std::ops::Range;

use shardlog_shards::direct::BLOCK_BYTES;

use crate::Log;

const BLOCK: u64 = BLOCK_BYTES as u64;
/// Larger steps gain no more.
pub const STEP: u64 = 64 << 10;
/// Bytes and milliseconds before a segment's limits.
const NEAR_ROLL: (u64, i64) = (2 << 20, 5000);
/// Where a batch has the first byte of its length.
const LENGTH_AT: usize = 8;

/// Zeros, but for a length that no file has room for. Kafka's tools take that for a batch that is still being
/// written, where a length of zero makes them fail. The offset before it stays zero: no CRC covers a batch's, and after
/// a power cut its first bytes may be these.
static FILLER: [u8; STEP as usize] = {
    let mut bytes = [0; STEP as usize];
    bytes[LENGTH_AT] = 0x7f;
    bytes
};

/// What makes whole blocks of `len` bytes.
pub(crate) fn rest_of_block(len: usize) -> &'static [u8] {
    &FILLER[..len.next_multiple_of(BLOCK_BYTES) - len]
}

/// Whether a file of `size` bytes is one of `sound` bytes and padding, or as much of that as a crash may leave. `read`
/// fills a buffer from a position.
pub fn is_padded(
    sound: u64,
    size: u64,
    read: impl FnOnce(&mut [u8], u64) -> io::Result<()>,
) -> io::Result<bool> {
    if size <= sound || size > sound.next_multiple_of(STEP) || !size.is_multiple_of(BLOCK) {
        return Ok(false);
    }
    let mut rest = vec![0; (size - sound) as usize];
    read(&mut rest, sound)?;
    Ok(rest.iter().zip(&FILLER).all(|(&byte, &filler)| byte == 0 || byte == filler))
}

/// The part of a file of `size` bytes that a write may replace without changing that size.
pub fn replaceable_part(size: u64) -> Range<u64> {
    if size.is_multiple_of(BLOCK) { size.saturating_sub(STEP)..size } else { size..size }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Off,
    On,
    /// The file is to be cut back to its batches.
    Ending,
}

/// Of a log's buffered writes.
#[derive(Default)]
pub(crate) struct Padding {
    mode: Mode,
    /// How far the active segment's file has been padded. The batches may have passed that since.
    until: u64,
}

impl Padding {
    /// Whether a file whose batches end at `end` has some.
    pub fn follows(&self, end: u64) -> bool {
        end < self.until
    }

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.mode == Mode::Ending
    }

    /// The active segment's file holds only batches again, or is a new one.
    pub fn note_gone(&mut self) {
        self.until = 0;
        if self.is_ending() {
            self.mode = Mode::Off;
        }
    }

    /// After a write that may have failed for its padding.
    pub fn add_no_more(&mut self) {
        self.mode = Mode::Off;
    }

    /// After a job that failed.
    pub fn give_up_ending(&mut self) {
        if self.is_ending() {
            self.mode = Mode::On;
        }
    }
}

impl Log {
    /// What to write behind the first `count` of the queued batches.
    #[inline]
    pub(crate) fn padding_behind(&mut self, count: usize, now_ms: i64) -> &'static [u8] {
        let (batches, size) = (&self.pending[..count], self.active().summary.size);
        let end = size + batches.iter().map(|batch| batch.header.size() as u64).sum::<u64>();
        let to = if end <= self.padding.until {
            // A new length, and then a block's end: the kernel would read a block that it fills only in part.
            (end + LENGTH_AT as u64 + 1).next_multiple_of(BLOCK).min(self.padding.until)
        } else if self.padding.mode == Mode::On
            && !self.is_near_roll(end.next_multiple_of(STEP), batches[count - 1].header.max_timestamp, now_ms)
        {
            self.padding.until = end.next_multiple_of(STEP);
            self.active_mut().reserved = true;
            self.padding.until
        } else {
            end
        };
        &FILLER[..(to - end) as usize]
    }

    /// Then batches had better replace the last padding. A roll would have to cut it off, and XFS first writes all that
    /// is dirty.
    fn is_near_roll(&self, size: u64, timestamp: i64, now_ms: i64) -> bool {
        let (summary, most_bytes, span_ms) =
            (&self.active().summary, self.config.segment_bytes, self.span_ms());
        size > most_bytes - NEAR_ROLL.0.min(most_bytes / 8)
            || summary.age_ms(summary.first_timestamp, timestamp, now_ms)
                > span_ms - NEAR_ROLL.1.min(span_ms / 8)
    }

    /// Has buffered writes pad the active segment from now on. A roll, a stop or a recovery cuts the padding off.
    pub fn start_padding(&mut self) {
        if self.padding.mode == Mode::Off && !self.directory.storage.is_direct() {
            self.padding.mode = Mode::On;
        }
    }

    pub fn pads(&self) -> bool {
        self.padding.mode != Mode::Off
    }

    /// Has the next [`write`](Self::write) cut the padding off, with the space that is reserved behind it, and add no more.
    pub fn end_padding(&mut self) {
        if self.pads() {
            self.padding.mode = Mode::Ending;
        }
    }

    /// Whether that has yet to succeed or fail.
    pub fn is_ending_padding(&self) -> bool {
        self.padding.is_ending()
    }
}
