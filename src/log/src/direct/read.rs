//! Reading a segment that bypasses the page cache: from memory, or else whole blocks from the disk.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use shardlog_shards::direct::Blocks;

use super::within_block;
use crate::directory::LOG;
use crate::error::Context;
use crate::segment::SegmentFiles;
use crate::{DiskFile, Error, Wait};

/// The least that a cold read asks of the disk, where the segment has that much.
const READ_BYTES: u64 = 64 << 10;

/// The bytes from `start`, which is a block's, up to `end`. Blocks.
pub(crate) fn read_blocks(file: &dyn DiskFile, start: u64, end: u64) -> io::Result<Bytes> {
    let len = (end - start) as usize;
    let mut blocks = Blocks::to_read(len);
    if len > 0 && file.read_some_at(blocks.pad(len), start)? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(blocks.freeze().slice(..len))
}

/// Bytes of a segment, in the memory that they were written from or read into.
#[derive(Debug, Default)]
pub struct InMemory {
    pub pieces: Vec<Bytes>,
    /// The memory that these keep from being freed.
    pub held_bytes: usize,
}

/// The readable part of a segment.
#[derive(Clone)]
pub(crate) struct Source {
    pub files: Arc<SegmentFiles>,
    pub end: u64,
}

impl Source {
    pub fn read(&self, mut position: u64, len: usize, wait: Wait) -> Result<InMemory, Error> {
        let (mut found, until) = (InMemory::default(), position + len as u64);
        while position < until {
            let (start, bytes) = match (self.files.extents.around(position), wait) {
                (Some(extent), _) => extent,
                (None, Wait::No) => return Err(Error::WouldBlock),
                (None, Wait::Yes) => self.load(position, until)?,
            };
            let piece = bytes.slice((position - start) as usize..bytes.len().min((until - start) as usize));
            position += piece.len() as u64;
            found.held_bytes += Blocks::footprint(bytes.len());
            found.pieces.push(piece);
        }
        Ok(found)
    }

    fn load(&self, position: u64, until: u64) -> Result<(u64, Bytes), Error> {
        let files = &self.files;
        let _loading = files.extents.loading.lock();
        if let Some(extent) = files.extents.around(position) {
            return Ok(extent);
        }
        let start = position - within_block(position) as u64;
        let end = until.max(start + READ_BYTES).min(self.end);
        let bytes = read_blocks(&*files.file(Wait::Yes)?, start, end).with("read", || files.path(LOG))?;
        if let Some(cache) = &files.directory.storage.direct_reads {
            cache.keep(files, start, bytes.clone());
        }
        Ok((start, bytes))
    }

    /// The read of `len` more bytes, unless there are none or the last of them is in memory.
    pub fn ahead(&self, position: u64, len: usize) -> Option<ReadAhead> {
        let len = len.min((self.end - position) as usize);
        let is_cold = len > 0 && self.files.extents.around(position + len as u64 - 1).is_none();
        is_cold.then(|| ReadAhead { source: self.clone(), position, len })
    }
}

/// Brings into memory what a reader is likely to want next.
pub struct ReadAhead {
    source: Source,
    position: u64,
    len: usize,
}

impl ReadAhead {
    /// Blocks. The reader will meet any error itself.
    pub fn run(self) {
        drop(self.source.read(self.position, self.len, Wait::Yes));
    }
}
