//! A second io_uring on each shard, for the file operations that glommio lacks.
//!
//! Each runs in a kernel worker on the shard's CPU. Glommio cannot wait on another ring, so each is
//! linked to a one-byte send on a socket that it can wait on. Dropping a future does not stop its
//! operation.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::AsyncReadExt;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use crate::{Budget, Permit, task};

/// The most operations under way on one shard. Each takes two entries.
const OPERATIONS: u32 = 32;
/// The most kernel workers of one shard: for files, and for sockets, which seldom need one.
const WORKERS: [u32; 2] = [16, 2];
const BELL: u64 = u64::MAX;
static BELL_BYTE: u8 = 0;

struct Ring {
    ring: RefCell<IoUring>,
    bell: UnixStream,
    room: Budget,
    operations: RefCell<Slab<Operation>>,
}

struct Operation {
    done: oneshot::Sender<i32>,
    /// A worker looks the descriptor up only when it starts, so it must stay open until the end.
    _file: Box<dyn AsFd>,
    _memory: Bytes,
    _room: Permit,
}

thread_local! {
    static RING: RefCell<Option<Rc<Ring>>> = const { RefCell::new(None) };
}

pub(crate) fn install(cpu: usize) -> io::Result<()> {
    let ring = IoUring::new(2 * OPERATIONS)?;
    // SAFETY: a CPU set is plain bits, for which all zeros means empty.
    let mut cpus: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    // SAFETY: this only sets a bit; the shard is pinned to `cpu`, so that is within the set's size.
    unsafe { libc::CPU_SET(cpu, &mut cpus) };
    // Workers belong to the thread, so this covers glommio's rings too. Kernels before 5.14 cannot
    // confine them, those before 5.15 cannot bound them, and both work without.
    drop(ring.submitter().register_iowq_aff(&cpus));
    drop(ring.submitter().register_iowq_max_workers(&mut { WORKERS }));

    let (bell, ear) = UnixStream::pair()?;
    // SAFETY: `into_raw_fd` gives up the only owner of this open socket. Glommio's stream needs no
    // more of it than `recv` and `poll`, and its Unix stream cannot be made from a descriptor.
    let ear = unsafe { glommio::net::TcpStream::from_raw_fd(ear.into_raw_fd()) };
    let room = Budget::new(OPERATIONS as usize);
    let ring = Rc::new(Ring { ring: ring.into(), bell, room, operations: RefCell::default() });
    RING.set(Some(ring.clone()));
    task::spawn(async move { ring.reap(ear).await.expect("the shard's file ring failed") });
    Ok(())
}

impl Ring {
    async fn reap(&self, mut ear: glommio::net::TcpStream) -> io::Result<()> {
        let (mut rung, mut reaped) = (0, 0);
        loop {
            rung += ear.read(&mut [0; 2 * OPERATIONS as usize]).await?;
            let mut ring = self.ring.borrow_mut();
            loop {
                for completion in ring.completion().filter(|completion| completion.user_data() != BELL) {
                    let operation = self.operations.borrow_mut().remove(completion.user_data() as usize);
                    let _ = operation.done.send(completion.result());
                    reaped += 1;
                }
                if reaped >= rung {
                    break;
                }
                // The operation has ended, so its completion is only moments behind the bell.
                enter(&ring, 1)?;
            }
        }
    }
}

fn enter(ring: &IoUring, completions: usize) -> io::Result<()> {
    loop {
        match ring.submit_and_wait(completions) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome.map(drop),
        }
    }
}

/// Entries cannot be taken back. One that was reported as failed, and ran later, could write over newer records.
fn submit(ring: &mut IoUring) {
    let mut failures = 0;
    while !ring.submission().is_empty() {
        if let Err(error) = enter(ring, 0) {
            failures += 1;
            // The kernel is short of memory, which passes or else ends the process.
            assert!(failures < 1000, "the shard's file ring takes no more work: {error}");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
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
    let ring = RING.with_borrow(Clone::clone).expect("only a shard has a ring");
    let (done, result) = oneshot::channel();
    let _room = ring.room.take(1).await;
    let entry = entry(Fd(file.as_fd().as_raw_fd()));
    let key = ring.operations.borrow_mut().insert(Operation {
        done,
        _file: Box::new(file),
        _memory: memory,
        _room,
    });
    let entries = [
        // A hard link rings the bell even if the operation fails.
        entry.user_data(key as u64).flags(squeue::Flags::IO_HARDLINK),
        opcode::Send::new(Fd(ring.bell.as_raw_fd()), &BELL_BYTE, 1).build().user_data(BELL),
    ];
    {
        let mut ring = ring.ring.borrow_mut();
        // SAFETY: the entries only read memory, and it and their descriptors stay valid: the file
        // and its bytes in `operations` until it is reaped, the bell and its byte as long as the thread.
        unsafe { ring.submission().push_multiple(&entries) }.expect("a permit stands for two entries");
        submit(&mut ring);
    }
    match result.await.expect("the ring outlives its operations") {
        count @ 0.. => Ok(count as usize),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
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
    use std::sync::Arc;

    use super::*;
    use crate::mailbox::tests::on_shard;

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
    fn the_bound_on_workers_holds_for_every_ring_of_a_shard() {
        let bound = on_shard(|| async {
            // Zeros change nothing, and are replaced by the bounds in force.
            let mut bound = [0; 2];
            IoUring::new(2).unwrap().submitter().register_iowq_max_workers(&mut bound).unwrap();
            bound
        });
        assert_eq!(bound, WORKERS);
    }

    #[test]
    fn a_failed_operation_reports_its_error() {
        let error = on_shard(|| sync(UnixStream::pair().unwrap().0)).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
    }
}
