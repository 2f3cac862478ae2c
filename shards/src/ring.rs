//! File operations on the shard's io_uring.
//!
//! Each runs in a kernel worker on the shard's CPU. Dropping a future does not stop its operation.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use crate::Budget;
use crate::reactor::Operation;

/// The most that are under way on one shard.
const OPERATIONS: usize = 32;

thread_local! {
    static ROOM: Budget = Budget::new(OPERATIONS);
}

/// `entry` must name no memory.
async fn run(file: impl AsFd + 'static, entry: impl FnOnce(Fd) -> squeue::Entry) -> io::Result<()> {
    run_with(file, Bytes::new(), entry).await.map(drop)
}

/// `entry` may read `memory`, and must name no other.
async fn run_with(
    file: impl AsFd + 'static,
    memory: Bytes,
    entry: impl FnOnce(Fd) -> squeue::Entry,
) -> io::Result<usize> {
    let room = ROOM.with(Budget::clone).take(1).await;
    let entry = entry(Fd(file.as_fd().as_raw_fd()));
    // SAFETY: the memory is kept with the entry. So is the file, whose descriptor a worker looks up only when it starts.
    unsafe { Operation::start(entry, Some(Rc::new((file, memory, room)))) }.await
}

/// Writes all of `bytes`, to a file that was opened for [direct I/O](crate::direct). After an error, any start of
/// them may be in the file.
pub async fn write(file: impl AsFd + Clone + 'static, mut bytes: Bytes, mut position: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let (start, len) = (bytes.as_ptr(), bytes.len().min(1 << 30) as u32);
        // A write that extends its file would only be tried here first, and then handed to a worker.
        let write =
            |fd| opcode::Write::new(fd, start, len).offset(position).build().flags(squeue::Flags::ASYNC);
        match run_with(file.clone(), bytes.clone(), write).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => (bytes, position) = (bytes.slice(count..), position + count as u64),
        }
    }
    Ok(())
}

/// Makes what has been written to `file` durable (`fdatasync`).
pub async fn sync(file: impl AsFd + 'static) -> io::Result<()> {
    run(file, |fd| opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build()).await
}

/// The kernel cancels an operation before it has begun if it cannot start a thread for it.
pub fn has_run(outcome: &io::Result<()>) -> bool {
    !matches!(outcome, Err(error) if error.raw_os_error() == Some(libc::ECANCELED))
}

/// Starts writing a range to the disk, and returns once the disk's queue has taken all of it.
///
/// This promises nothing about durability. It does not wait for the outcome, because that would
/// take a write error away from the next [`sync`].
pub async fn write_behind(file: impl AsFd + 'static, position: u64, len: u32) -> io::Result<()> {
    let start =
        |fd| opcode::SyncFileRange::new(fd, len).offset(position).flags(libc::SYNC_FILE_RANGE_WRITE).build();
    run(file, start).await
}

/// Allocates disk space for a range, leaving the file's size as it is.
pub async fn reserve(file: impl AsFd + 'static, position: u64, len: u64) -> io::Result<()> {
    run(file, |fd| opcode::Fallocate::new(fd, len).offset(position).mode(libc::FALLOC_FL_KEEP_SIZE).build())
        .await
}

/// Starts reading a range into the page cache.
pub async fn read_ahead(file: impl AsFd + 'static, position: u64, len: u32) -> io::Result<()> {
    run(file, |fd| opcode::Fadvise::new(fd, len.into(), libc::POSIX_FADV_WILLNEED).offset(position).build())
        .await
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use super::*;
    use crate::mailbox::tests::on_shard;
    use crate::task;

    #[test]
    fn operations_complete_and_reserving_keeps_the_size() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"data").unwrap();
        let file = Arc::new(file);
        let shared = file.clone();
        on_shard(|| async move {
            for _ in 0..3 * OPERATIONS {
                let synced = sync(shared.clone());
                task::spawn(async { synced.await.unwrap() });
            }
            reserve(shared.clone(), 0, 1 << 20).await.unwrap();
            write_behind(shared.clone(), 0, 4).await.unwrap();
            read_ahead(shared.clone(), 0, 4).await.unwrap();
            sync(shared).await.unwrap();
        });
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.blocks() * 512 >= 1 << 20), (4, true));
    }

    #[test]
    fn a_failed_operation_reports_its_error() {
        let error = on_shard(|| sync(UnixStream::pair().unwrap().0)).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
    }
}
