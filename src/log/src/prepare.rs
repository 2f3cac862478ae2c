//! The jobs that stand between a log's queue and its file.

use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Arc;

use bytes::Bytes;

use crate::direct::{self, read_blocks, within_block};
use crate::directory::{LOG, Marker};
use crate::error::Context;
use crate::segment::SegmentFiles;
use crate::{BlockCache, DiskFile, Error, Wait};

/// What must be done to a file before the log can write again.
pub struct Prepare {
    pub(crate) files: Arc<SegmentFiles>,
    pub(crate) step: Step,
}

pub(crate) enum Step {
    /// A file of this size. For buffered writes, its last page is brought into memory too.
    Open(u64),
    /// Cuts what a failed write left off a file of this size.
    Trim(u64),
    /// The same for padding, which may come back.
    Unpad(u64),
    MarkGaps,
    /// With the segment that ends, and its size, if that may be padded.
    Roll {
        is_first_name_durable: bool,
        padded: Option<(Arc<SegmentFiles>, u64)>,
    },
    /// Of a file of this size. It is read into the second field.
    ReadLastBlock(u64, Vec<u8>),
    Write(direct::Write),
}

pub struct Prepared(pub(crate) Prepare, pub(crate) Arc<dyn DiskFile>);

impl Prepare {
    /// Blocks. Give the result to [`Log::resume`](crate::Log::resume).
    pub fn run(mut self) -> Result<Prepared, Error> {
        let (files, path) = (&self.files, || self.files.path(LOG));
        let file = match &mut self.step {
            Step::Open(size) => {
                let file = files.file(Wait::Yes)?;
                if *size > 0 && !files.directory.storage.is_direct() {
                    // The write reports any error.
                    _ = file.read_at(&mut [0], *size - 1);
                }
                file
            }
            Step::Trim(size) => {
                let file = files.file(Wait::Yes)?;
                file.truncate(*size).with("truncate", path)?;
                // Or a crash could bring back batches whose offsets have been given out again.
                file.sync().synced(&path())?;
                file
            }
            Step::Unpad(size) => {
                let file = files.file(Wait::Yes)?;
                file.truncate(*size).with("truncate", path)?;
                file
            }
            Step::MarkGaps => {
                files.directory.set_marker(Marker::Gaps)?;
                files.directory.sync()?;
                files.file(Wait::Yes)?
            }
            Step::Roll { is_first_name_durable, padded } => {
                if let Some((ending, size)) = padded {
                    ending.open_apart()?.truncate(*size).with("truncate", || ending.path(LOG))?;
                }
                // With no checkpoint, recovery takes the oldest segment that it finds for the start.
                if !*is_first_name_durable {
                    files.directory.sync()?;
                }
                files.create()?
            }
            Step::ReadLastBlock(size, block) => {
                let (file, start) = (files.file(Wait::Yes)?, *size - within_block(*size) as u64);
                *block = read_blocks(&*file, start, *size).with("read", path)?.to_vec();
                file
            }
            Step::Write(write) => {
                write
                    .file
                    .write_at(&mut [IoSlice::new(&write.blocks)], write.position)
                    .with("write", path)?;
                write.file.clone()
            }
        };
        Ok(Prepared(self, file))
    }

    /// The file, bytes and position, if the job is a direct write. The caller may do that itself, in place of
    /// [`run`](Self::run), and call [`written`](Self::written).
    pub fn only_write(&self) -> Option<(Arc<File>, Bytes, u64)> {
        let Step::Write(write) = &self.step else { return None };
        Some((write.file.clone().into_os_file()?, write.blocks.clone(), write.position))
    }

    pub fn written(self, outcome: io::Result<()>) -> Result<Prepared, Error> {
        let Step::Write(write) = &self.step else { unreachable!("only a write is written") };
        let file = write.file.clone();
        outcome.with("write", || self.files.path(LOG)).map(|()| Prepared(self, file))
    }
}

impl Prepared {
    /// Leaves what a direct write wrote in memory, for the readers of the tail.
    pub fn keep_in(&self, cache: &BlockCache) {
        if let Self(Prepare { files, step: Step::Write(write) }, _) = self {
            cache.keep(files, write.position, write.unpadded());
        }
    }
}
