//! A partition's log: segments, indexes, producer state, transactions, recovery, truncation, retention and compaction.
//!
//! Start at [`Log`]. It is one `Send` value that its shard owns, and none of its methods waits for
//! the disk. Whatever would is handed out as a job, a value whose `run` blocks on another thread
//! and whose result is given back to the log. All I/O goes through [`Disk`].
//!
//! `docs/storage.md` describes the files.

mod append;
mod cache;
mod check;
mod checkpoint;
mod compaction;
mod cut;
mod direct;
mod directory;
mod disk;
mod epochs;
mod error;
mod index;
mod log;
mod marks;
mod padding;
mod prepare;
mod producers;
mod read;
mod recovery;
mod relocate;
mod replicate;
mod retention;
mod scan;
mod seen;
mod segment;
mod storage;
mod sync;
#[cfg(test)]
mod tests;
mod time;
mod transactions;
mod verify;

pub use append::Appended;
pub use check::Check;
pub use checkpoint::{Checkpoint, Saved};
pub use compaction::{Cleaned, Compaction};
pub use cut::{Cut, CutDone};
pub use direct::{BlockCache, InMemory, ReadAhead};
pub use directory::{Directory, DirectoryName};
pub use disk::{Disk, DiskDir, DiskFile, LocalDisk, Mapped};
pub use error::Error;
pub use log::{Log, LogConfig};
pub use marks::Mark;
pub use padding::{STEP as PADDING_STEP, is_padded, replaceable_part};
pub use prepare::{Prepare, Prepared};
pub use producers::ProducerInfo;
pub use read::{Found, Limits, Read, Records, Wait};
pub use recovery::Recovery;
pub use replicate::Mismatch;
pub use retention::Trash;
pub use storage::{Storage, StorageLimits};
pub use sync::{Flush, Flushed};
pub use time::{TimeLookup, TimedOffset};
pub use verify::Verdict;
