//! Direct I/O, which bypasses the page cache and so moves only whole blocks, to and from aligned memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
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

/// Whether a file of `size` bytes is one of `sound` bytes, and the zeros that fill up its last block. `read` fills
/// a buffer from a position.
pub fn is_padded(
    sound: u64,
    size: u64,
    read: impl FnOnce(&mut [u8], u64) -> io::Result<()>,
) -> io::Result<bool> {
    if size == sound || size != sound.next_multiple_of(BLOCK_BYTES as u64) {
        return Ok(false);
    }
    let mut rest = vec![0; (size - sound) as usize];
    read(&mut rest, sound)?;
    Ok(rest.iter().all(|&byte| byte == 0))
}

/// Large allocations come in steps of this size, and are used again: a fresh one takes a fault for each page.
const STEP_BYTES: usize = 128 << 10;
const KEPT_SIZES: RangeInclusive<usize> = 4 * STEP_BYTES..=17 * STEP_BYTES;
/// How many of them a thread keeps.
const KEPT: usize = 4;

thread_local! {
    static SPARES: RefCell<VecDeque<Vec<u8>>> = RefCell::default();
}

/// Aligned memory that is filled from the front.
pub struct Blocks {
    /// Never grows, so it stays where it is.
    memory: Vec<u8>,
    start: usize,
}

impl Blocks {
    /// The most memory behind `len` bytes: padding and alignment take up to a block each.
    pub fn footprint(len: usize) -> usize {
        let least = len + 2 * BLOCK_BYTES;
        if KEPT_SIZES.contains(&least) { least.next_multiple_of(STEP_BYTES) } else { least }
    }

    /// With room for `len` bytes, and for the rest of their last block.
    pub fn with_room(len: usize) -> Self {
        let size = Self::footprint(len);
        let spare = SPARES
            .with_borrow_mut(|spares| spares.remove(spares.iter().position(|it| it.capacity() == size)?));
        let mut memory = spare.unwrap_or_else(|| Vec::with_capacity(size));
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
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Blocks {
    fn as_ref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        if KEPT_SIZES.contains(&self.memory.capacity()) {
            self.memory.clear();
            // Fails only while the thread exits, and then the memory is simply freed.
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                spares.push_front(std::mem::take(&mut self.memory));
                spares.truncate(KEPT);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_any_size_are_aligned_and_padded_with_zeros() {
        for len in [1, 4095, 4096, 4097, 1_000_000, 990_000] {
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
