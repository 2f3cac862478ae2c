//! Direct I/O, which bypasses the page cache and so moves only whole blocks, to and from aligned memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bytes::Bytes;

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

/// Aligned memory that is filled from the front.
pub struct Blocks {
    /// Never grows, so it stays where it is.
    memory: Vec<u8>,
    start: usize,
}

impl Blocks {
    /// With room for `len` bytes, and for the rest of their last block.
    pub fn with_room(len: usize) -> Self {
        let mut memory = Vec::<u8>::with_capacity(len.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        memory.resize(start, 0);
        Self { memory, start }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.memory.extend_from_slice(bytes);
    }

    /// Adds zeros up to `len` bytes and on to the end of a block, and returns all.
    pub fn pad(&mut self, len: usize) -> &mut [u8] {
        self.memory.resize(self.start + len.next_multiple_of(BLOCK_BYTES), 0);
        &mut self.memory[self.start..]
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_any_size_are_aligned_and_padded_with_zeros() {
        for len in [1, 4095, 4096, 4097, 1_000_000] {
            let mut blocks = Blocks::with_room(len);
            blocks.push(&vec![7; len]);
            blocks.pad(len);
            let bytes = blocks.freeze();
            assert_eq!((bytes.as_ptr().addr() % BLOCK_BYTES, bytes.len()), (0, len.next_multiple_of(4096)));
            assert_eq!(bytes.iter().position(|&byte| byte != 7).unwrap_or(bytes.len()), len);
            assert!(bytes[len..].iter().all(|&byte| byte == 0));
        }
    }
}
