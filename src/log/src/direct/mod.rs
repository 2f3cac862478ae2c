//! Direct I/O: the same files, written and fetched from without the page cache.
//!
//! A write covers whole blocks. It starts with what the file's last block already holds, and ends in [`padding`], which
//! the next write replaces and which a roll, a stop or a recovery cuts off. Fetches are answered from a
//! [`BlockCache`]. Scans, such as those of recovery and compaction, still go through the page cache.

mod cache;
mod read;

use std::sync::Arc;

use bytes::Bytes;
pub use cache::BlockCache;
pub(crate) use cache::Extents;
pub use read::{InMemory, ReadAhead};
pub(crate) use read::{Source, read_blocks};
use shardlog_shards::direct::{BLOCK_BYTES, Blocks};
use shardlog_wire::batch::Accepted;

use crate::{DiskFile, padding};

/// A write takes no further batch that would make it larger.
const WRITE_BYTES: usize = 2 << 20;

/// How far `position` is into its block.
pub(crate) fn within_block(position: u64) -> usize {
    position as usize % BLOCK_BYTES
}

/// The first of a log's queued batches, ready for the disk.
pub(crate) struct Write {
    pub file: Arc<dyn DiskFile>,
    pub position: u64,
    pub blocks: Bytes,
    /// How much of that is not padding.
    len: usize,
    pub batches: usize,
}

impl Write {
    /// For a file of `size` bytes that ends in `last_block`.
    pub fn new(file: Arc<dyn DiskFile>, size: u64, last_block: &[u8], queue: &[Accepted]) -> Self {
        let (mut len, mut batches) = (last_block.len(), 0);
        for batch in queue {
            if batches > 0 && len + batch.header.size() > WRITE_BYTES {
                break;
            }
            (len, batches) = (len + batch.header.size(), batches + 1);
        }
        let mut blocks = Blocks::to_write(len);
        blocks.push(last_block);
        for batch in &queue[..batches] {
            blocks.push(&batch.header.encode());
            blocks.push(&batch.body);
        }
        blocks.push(padding::rest_of_block(len));
        Self { file, position: size - last_block.len() as u64, blocks: blocks.freeze(), len, batches }
    }

    pub fn unpadded(&self) -> Bytes {
        self.blocks.slice(..self.len)
    }

    /// What the next write starts with.
    pub fn last_block(&self) -> &[u8] {
        &self.blocks[self.len - self.len % BLOCK_BYTES..self.len]
    }
}
