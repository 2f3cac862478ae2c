//! What a connection has yet to send: bytes, with ranges of files and of memory among them.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use crate::portion::{Manner, Portion};
use crate::{Buffer, Permit, fs, ring, task};

/// What an idle connection keeps of its buffer.
const KEPT_BYTES: usize = 16 << 10;
const CHUNK_BYTES: usize = 128 << 10;

/// Part of an open file. It stays valid when the file is renamed or deleted.
#[derive(Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub position: u64,
    pub len: usize,
    /// Given back once the range has been sent.
    pub permit: Option<Permit>,
}

/// Bytes that are sent from where they are.
#[derive(Debug)]
pub struct MemoryRange {
    pub pieces: Vec<Bytes>,
    /// How much of the pieces to send.
    pub len: usize,
    /// Given back once the range has been sent.
    pub permit: Option<Permit>,
}

#[derive(Debug)]
pub(crate) enum Range {
    File(FileRange),
    Memory(MemoryRange),
}

/// What a connection has yet to send.
#[derive(Debug, Default)]
pub struct Outbound {
    pub bytes: Vec<u8>,
    /// For the ranges.
    pub manner: Manner,
    /// Each range goes before the byte with that index.
    pub(crate) ranges: VecDeque<(usize, Range)>,
}

impl Outbound {
    /// Adds a range after the bytes so far.
    pub fn push_range(&mut self, range: FileRange) {
        self.ranges.push_back((self.bytes.len(), Range::File(range)));
    }

    /// Likewise.
    pub fn push_memory(&mut self, range: MemoryRange) {
        self.ranges.push_back((self.bytes.len(), Range::Memory(range)));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.ranges.is_empty()
    }

    pub fn len(&self) -> usize {
        let len = |(_, range): &(usize, Range)| match range {
            Range::File(FileRange { len, .. }) | Range::Memory(MemoryRange { len, .. }) => *len,
        };
        self.bytes.len() + self.ranges.iter().map(len).sum::<usize>()
    }

    /// Empties it through memory, for a sender that must see the bytes.
    pub fn chunks(&mut self) -> Chunks<'_> {
        // Copying costs several times as much as sending a range.
        Chunks { outbound: self, taken: 0, portion: Portion::new(Manner::GivingWay), began: Instant::now() }
    }

    pub(crate) fn clear_bytes(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }
}

/// See [`Outbound::chunks`].
pub struct Chunks<'a> {
    outbound: &'a mut Outbound,
    /// Of its bytes.
    taken: usize,
    portion: Portion,
    began: Instant,
}

impl Chunks<'_> {
    /// Shows `take` the next 128 KiB or less, and returns false if there are none. No memory is held in between.
    pub async fn next(&mut self, take: impl FnOnce(&[u8]) -> io::Result<()>) -> io::Result<bool> {
        if self.outbound.ranges.is_empty() && self.taken == self.outbound.bytes.len() {
            self.outbound.clear_bytes();
            self.taken = 0;
            return Ok(false);
        }
        self.portion.wait().await;
        if let Some((_, Range::File(range))) = self.outbound.ranges.front()
            && self.began.elapsed() > fs::STAYS_CACHED
        {
            reload(range).await;
        }
        let mut chunk = Buffer::new(CHUNK_BYTES, None);
        while !chunk.unfilled().is_empty() && self.fill(&mut chunk)? {}
        self.portion.spend(chunk.filled());
        take(chunk.as_ref()).map(|()| true)
    }

    /// Adds from whatever is first. Returns false if nothing is left.
    fn fill(&mut self, chunk: &mut Buffer) -> io::Result<bool> {
        let (Outbound { bytes, ranges, .. }, room) = (&mut *self.outbound, chunk.unfilled().len());
        let before = ranges.front().map_or(bytes.len(), |(before, _)| *before);
        if self.taken < before {
            let count = room.min(before - self.taken);
            chunk.push(&bytes[self.taken..][..count]);
            self.taken += count;
            return Ok(true);
        }
        let left = match ranges.front_mut() {
            None => return Ok(false),
            Some((_, Range::File(range))) => {
                let count = room.min(range.len);
                range.file.read_exact_at(&mut chunk.unfilled()[..count], range.position)?;
                chunk.advance(count);
                (range.position, range.len) = (range.position + count as u64, range.len - count);
                range.len
            }
            Some((_, Range::Memory(range))) => {
                for piece in &mut range.pieces {
                    let count = chunk.unfilled().len().min(range.len).min(piece.len());
                    chunk.push(&piece[..count]);
                    piece.advance(count);
                    range.len -= count;
                }
                range.pieces.retain(|piece| !piece.is_empty());
                if range.pieces.is_empty() { 0 } else { range.len }
            }
        };
        ranges.pop_front_if(|_| left == 0);
        Ok(true)
    }
}

/// Has the start of a range read in again if need be, and returns how much that is.
pub(crate) async fn reload(range: &FileRange) -> usize {
    let len = range.len.min(CHUNK_BYTES);
    // Some file systems never say that a range is cached, so this gives up in the end.
    for wait_ms in
        [1, 2, 4, 8, 16].into_iter().take_while(|_| !fs::is_cached(&range.file, range.position, len))
    {
        drop(ring::read_ahead(range.file.clone(), range.position, len as u32).await);
        task::sleep(Duration::from_millis(wait_ms)).await;
    }
    len
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::mailbox::tests::on_shard;

    #[test]
    fn chunks_hold_the_bytes_and_both_kinds_of_range_in_order() {
        let content: Vec<u8> = (0..700_000u32).map(|i| (i % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let mut outbound = Outbound { bytes: b"head".to_vec(), ..Outbound::default() };
        outbound.push_range(FileRange { file: file.into(), position: 7, len: 600_000, permit: None });
        let pieces = content.chunks(90_000).map(Bytes::copy_from_slice).collect();
        outbound.push_memory(MemoryRange { pieces, len: 300_000, permit: None });
        outbound.bytes.extend_from_slice(&content);

        let (got, is_empty) = on_shard(|| async move {
            let (mut chunks, mut got) = (outbound.chunks(), Vec::new());
            while chunks.next(|chunk| got.write_all(chunk)).await.unwrap() {}
            (got, outbound.is_empty())
        });
        assert!(is_empty && got == [b"head", &content[7..600_007], &content[..300_000], &content].concat());
    }
}
