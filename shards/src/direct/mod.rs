//! Direct I/O, which bypasses the page cache and so moves only whole blocks, to and from aligned memory.

mod arena;

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bytes::Bytes;

use self::arena::{Arena, Run, STEP_BYTES};

/// A multiple of what any common disk and file system require.
pub const BLOCK_BYTES: usize = 4096;

/// Opens a file that exists, for reading and writing. Blocks.
pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(path)
}

/// Whether a directory's file system is known to have no direct I/O. Leaves no file behind. Blocks.
pub fn is_refused_in(directory: &Path) -> bool {
    let opened = File::options().write(true).custom_flags(libc::O_DIRECT | libc::O_TMPFILE).open(directory);
    opened.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// The sizes that come from an arena. Smaller ones would waste too much of their last step.
const LARGE: RangeInclusive<usize> = 4 * STEP_BYTES..=17 * STEP_BYTES;

/// For the threads that read, which are many and run on any core.
static SHARED: Arena = Arena::new();

thread_local! {
    /// A shard writes from memory of its own, which is on its own NUMA node.
    static OWN: Arena = const { Arena::new() };
}

/// Aligned memory that is filled from the front.
pub struct Blocks {
    memory: Memory,
    len: usize,
}

enum Memory {
    /// With where its first whole block starts.
    Heap(Vec<u8>, usize),
    Arena(Run),
}

impl Blocks {
    /// The most memory behind `len` bytes: padding and alignment take up to a block each.
    pub fn footprint(len: usize) -> usize {
        let least = len + 2 * BLOCK_BYTES;
        if LARGE.contains(&least) { least.next_multiple_of(STEP_BYTES) } else { least }
    }

    /// With room for `len` bytes, and for the rest of their last block.
    pub fn to_write(len: usize) -> Self {
        OWN.with(|arena| Self::with_room(len, arena))
    }

    /// Likewise.
    pub fn to_read(len: usize) -> Self {
        Self::with_room(len, &SHARED)
    }

    fn with_room(len: usize, arena: &Arena) -> Self {
        let size = Self::footprint(len);
        let on_heap = || {
            let memory = vec![0; size];
            let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
            Memory::Heap(memory, start)
        };
        let run = LARGE.contains(&size).then(|| arena.take(size)).flatten();
        Self { memory: run.map_or_else(on_heap, Memory::Arena), len: 0 }
    }

    /// Takes in the room up to `end`, and returns all so far.
    #[inline]
    fn extend_to(&mut self, end: usize) -> &mut [u8] {
        self.len = end;
        match &mut self.memory {
            Memory::Heap(memory, start) => &mut memory[*start..][..end],
            Memory::Arena(run) => &mut run[..end],
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        let before = self.len;
        self.extend_to(before + bytes.len())[before..].copy_from_slice(bytes);
    }

    /// Adds zeros up to `len` bytes and on to the end of a block, and returns all.
    pub fn pad(&mut self, len: usize) -> &mut [u8] {
        let before = self.len;
        let all = self.extend_to(len.next_multiple_of(BLOCK_BYTES));
        all[before..].fill(0);
        all
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Blocks {
    fn as_ref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(memory, start) => &memory[*start..][..self.len],
            Memory::Arena(run) => &run[..self.len],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_any_size_are_aligned_and_padded_with_zeros() {
        for len in [1, 4095, 4096, 4097, 1_000_000, 990_000, 3_000_000] {
            let mut blocks = Blocks::to_write(len);
            blocks.push(&vec![7; len]);
            blocks.pad(len);
            let bytes = blocks.freeze();
            assert_eq!((bytes.as_ptr().addr() % BLOCK_BYTES, bytes.len()), (0, len.next_multiple_of(4096)));
            assert_eq!(bytes.iter().position(|&byte| byte != 7).unwrap_or(bytes.len()), len);
            assert!(bytes[len..].iter().all(|&byte| byte == 0));
        }
    }
}
