//! The bytes on their way to and from the socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};

use bytes::{Buf, Bytes, BytesMut};
use shardlog_wire::{Malformed, frame};

/// Above any fetch that a broker will serve, and below what "HTTP" or a TLS alert announce.
const MAX_FRAME_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 32 << 10;
const UNFRAMED_READ_BYTES: usize = 128 << 10;
/// A part smaller than this costs less to copy than to give a slice of its own.
const SHARED_PART_BYTES: usize = 2048;

#[derive(Default)]
pub(super) struct Input {
    bytes: BytesMut,
    /// How many of the last bytes are only room, zeroed for `Read`.
    spare: usize,
    /// It holds TLS records, not frames.
    is_unframed: bool,
}

impl Input {
    pub fn unframed() -> Self {
        Self { is_unframed: true, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.spare = self.bytes.len();
    }

    pub fn received(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - self.spare]
    }

    /// The room that the next read needs at least, and what to allocate when there is less.
    fn room(&self) -> (usize, usize) {
        if self.is_unframed {
            return (READ_BYTES, UNFRAMED_READ_BYTES);
        }
        let received = self.received();
        match frame::frame_len(received, MAX_FRAME_BYTES) {
            // Reading past a large frame would only leave bytes to be moved to the next buffer.
            Ok(Some(len)) if len > received.len() + READ_BYTES => {
                (len - received.len(), len - received.len())
            }
            Ok(Some(len)) if len > received.len() => (len - received.len(), READ_BYTES),
            _ => (READ_BYTES / 8, READ_BYTES),
        }
    }

    pub fn appendable(&mut self) -> &mut BytesMut {
        let (needed, wanted) = self.room();
        self.bytes.truncate(self.received().len());
        self.spare = 0;
        if self.bytes.capacity() - self.bytes.len() < needed {
            self.bytes.reserve(wanted);
        }
        &mut self.bytes
    }

    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        let ((needed, wanted), received) = (self.room(), self.received().len());
        if self.spare < needed {
            self.bytes.truncate(received);
            self.bytes.resize(received + wanted, 0);
            self.spare = wanted;
        }
        let count = source.read(&mut self.bytes[received..])?;
        self.spare -= count;
        Ok(count)
    }

    /// The next whole frame, less its length.
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, Malformed> {
        let len = frame::frame_len(self.received(), MAX_FRAME_BYTES)?;
        Ok(len.filter(|&len| len <= self.received().len()).map(|len| {
            self.bytes.advance(frame::PREFIX_BYTES);
            self.bytes.split_to(len - frame::PREFIX_BYTES).freeze()
        }))
    }
}

#[derive(Default)]
pub(super) struct Output {
    /// How many bytes have ever left it.
    pub taken: usize,
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    /// Follows the chunks, and gathers whatever is small.
    tail: Vec<u8>,
}

impl Output {
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    pub fn push(&mut self, part: &Bytes) {
        if part.len() < SHARED_PART_BYTES {
            return self.tail.extend_from_slice(part);
        }
        self.close_tail(0);
        self.chunk_bytes += part.len();
        self.chunks.push_back(part.clone());
    }

    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]).filter(|chunk| !chunk.is_empty())
    }

    pub fn slices<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        fill(slices, self.chunks())
    }

    pub fn advance(&mut self, mut count: usize) {
        self.taken += count;
        while let Some(chunk) = self.chunks.front_mut() {
            let taken = count.min(chunk.len());
            chunk.advance(taken);
            self.chunk_bytes -= taken;
            count -= taken;
            if !chunk.is_empty() {
                return;
            }
            self.chunks.pop_front();
        }
        self.close_tail(count);
    }

    /// Makes a chunk of the tail from `start` on, keeping the tail's allocation.
    fn close_tail(&mut self, start: usize) {
        if start < self.tail.len() {
            self.chunk_bytes += self.tail.len() - start;
            self.chunks.push_back(Bytes::copy_from_slice(&self.tail[start..]));
        }
        self.tail.clear();
    }
}

/// Returns those of `slices` that it used.
pub(super) fn fill<'a, 's>(
    slices: &'s mut [IoSlice<'a>],
    chunks: impl Iterator<Item = &'a [u8]>,
) -> &'s [IoSlice<'a>] {
    let used = slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count();
    &slices[..used]
}
