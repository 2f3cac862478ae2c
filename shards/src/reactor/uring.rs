//! A shard's io_uring, and the operations under way on it. Those started during a turn go to the kernel at its end.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use slab::Slab;

const SUBMISSIONS: u32 = 256;
/// The kernel holds any more back until there is room.
const COMPLETIONS: u32 = 2048;
/// The most kernel workers of one shard: for files, and for sockets, which seldom need one.
const WORKERS: [u32; 2] = [16, 2];
/// One call may finish only this many operations. The more a turn takes in, the more requests share a write.
const PORTION: usize = 20;
/// For an entry whose completion does not matter.
const NOBODY: u64 = u64::MAX;

struct Ring {
    uring: IoUring,
    slots: Slab<Slot>,
    /// Taken out of the kernel's queue to make room in it: a key and a result.
    completed: Vec<(usize, i32)>,
    started: u32,
    flags: EnterFlags,
}

enum Slot {
    Running { waiter: Option<Waker>, is_awaited: bool, _kept: Option<Rc<dyn Any>> },
    Complete(i32),
}

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

#[inline]
fn with_ring<T>(work: impl FnOnce(&mut Ring) -> T) -> T {
    RING.with_borrow_mut(|ring| work(ring.as_mut().expect("only a shard has a ring")))
}

pub(super) fn install(cpu: usize) -> io::Result<()> {
    let mut plain = IoUring::builder();
    plain.setup_cqsize(COMPLETIONS);
    // From Linux 6.1, a completion need not interrupt the shard.
    let quiet = plain.clone().setup_single_issuer().setup_defer_taskrun().build(SUBMISSIONS);
    let uring = quiet.or_else(|_| plain.build(SUBMISSIONS))?;
    // SAFETY: a CPU set is plain bits, for which all zeros means empty.
    let mut cpus: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    // SAFETY: this only sets a bit; the shard is pinned to `cpu`, so that is within the set's size.
    unsafe { libc::CPU_SET(cpu, &mut cpus) };
    // Kernels before 5.14 cannot confine the workers, those before 5.15 cannot bound them, and both work without.
    drop(uring.submitter().register_iowq_aff(&cpus));
    drop(uring.submitter().register_iowq_max_workers(&mut { WORKERS }));
    // Before Linux 6.15, a shard that sleeps until a request comes is taken to wait for a disk.
    let mut flags = EnterFlags::GETEVENTS;
    flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
    RING.set(Some(Ring { uring, slots: Slab::new(), completed: Vec::new(), started: 0, flags }));
    Ok(())
}

/// Hands the kernel what has been started, and waits until that many operations have completed. It may wait less.
pub(super) fn enter(completions: u32) {
    with_ring(|ring| {
        let mut before = ring.completed.len();
        ring.enter(if before == 0 { completions } else { 0 });
        while ring.completed.len() - before >= PORTION && ring.completed.len() < COMPLETIONS as usize {
            before = ring.completed.len();
            ring.enter(0);
        }
    });
}

pub(super) fn has_completed() -> bool {
    with_ring(|ring| !ring.completed.is_empty())
}

pub(super) fn wake_completed() {
    with_ring(|Ring { slots, completed, .. }| {
        for (key, result) in completed.drain(..) {
            match std::mem::replace(&mut slots[key], Slot::Complete(result)) {
                Slot::Running { is_awaited: true, waiter, .. } => waiter.into_iter().for_each(Waker::wake),
                _ => drop(slots.remove(key)),
            }
        }
    });
}

impl Ring {
    fn enter(&mut self, completions: u32) {
        let mut failures = 0;
        // Entries cannot be taken back. One that was reported as failed, and ran later, could write over newer records.
        while let Err(error) = self.try_enter(completions) {
            if error.kind() == io::ErrorKind::Interrupted || error.raw_os_error() == Some(libc::EBUSY) {
                return;
            }
            failures += 1;
            // The kernel is short of memory, which passes or else ends the process.
            assert!(failures < 1000, "the shard's ring takes no more work: {error}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn try_enter(&mut self, completions: u32) -> io::Result<()> {
        let (count, flags) = (self.uring.submission().len() as u32, self.flags.bits());
        // SAFETY: the call has no argument, and those who started the entries vouch for them.
        let entered =
            unsafe { self.uring.submitter().enter::<libc::sigset_t>(count, completions, flags, None) };
        let awaited = self.uring.completion().filter(|completion| completion.user_data() != NOBODY);
        self.completed
            .extend(awaited.map(|completion| (key_of(completion.user_data()), completion.result())));
        entered.map(drop)
    }

    /// # Safety
    /// What `entry` names must stay valid until it has completed.
    #[inline]
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller vouches for the entry.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.enter(0);
        }
    }
}

fn key_of(id: u64) -> usize {
    id as u32 as usize
}

/// Gives the kernel's result.
pub(crate) struct Operation {
    /// Its slot's key, below a serial number, so that a cancellation cannot hit the slot's next user.
    id: u64,
    cancels: bool,
    _of_this_shard: PhantomData<*const ()>,
}

impl Operation {
    /// It runs to its end even if this is dropped. `kept` is dropped then, and must start no operation by that.
    ///
    /// # Safety
    /// All memory that `entry` names must be in `kept`, and each descriptor that it writes to must stay open.
    #[inline]
    pub unsafe fn start(entry: squeue::Entry, kept: Option<Rc<dyn Any>>) -> Self {
        with_ring(|ring| {
            let key = ring.slots.insert(Slot::Running { waiter: None, is_awaited: true, _kept: kept });
            ring.started = ring.started.wrapping_add(1);
            let id = u64::from(ring.started) << 32 | key as u64;
            // SAFETY: the slot holds `kept` until the completion, and the caller vouches for the rest.
            unsafe { ring.push(&entry.user_data(id)) };
            Self { id, cancels: false, _of_this_shard: PhantomData }
        })
    }

    /// Completes once `socket` has one of `events`, an error or a hang-up. The socket stays open while this waits.
    #[inline]
    pub fn poll_socket(socket: BorrowedFd<'_>, events: libc::c_short) -> Self {
        let entry = opcode::PollAdd::new(Fd(socket.as_raw_fd()), events as u32).build();
        // SAFETY: it names no memory. If the number has come to mean another file by the turn's end, it only looks at that.
        unsafe { Self::start(entry, None) }.cancelled_on_drop()
    }

    /// For one that might never end.
    #[inline]
    pub fn cancelled_on_drop(mut self) -> Self {
        self.cancels = true;
        self
    }

    pub fn is_complete(&self) -> bool {
        with_ring(|ring| matches!(ring.slots[key_of(self.id)], Slot::Complete(_)))
    }
}

impl Future for Operation {
    type Output = io::Result<usize>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        with_ring(|ring| {
            match &mut ring.slots[key_of(self.id)] {
                Slot::Complete(count @ 0..) => return Poll::Ready(Ok(*count as usize)),
                Slot::Complete(errno) => return Poll::Ready(Err(io::Error::from_raw_os_error(-*errno))),
                Slot::Running { waiter: Some(known), .. } => known.clone_from(cx.waker()),
                Slot::Running { waiter, .. } => *waiter = Some(cx.waker().clone()),
            }
            Poll::Pending
        })
    }
}

impl Drop for Operation {
    #[inline]
    fn drop(&mut self) {
        with_ring(|ring| match &mut ring.slots[key_of(self.id)] {
            Slot::Complete(_) => drop(ring.slots.remove(key_of(self.id))),
            Slot::Running { is_awaited, .. } => {
                *is_awaited = false;
                if self.cancels {
                    // SAFETY: it names neither memory nor a descriptor.
                    unsafe { ring.push(&opcode::AsyncCancel::new(self.id).build().user_data(NOBODY)) };
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::mailbox::tests::on_shard;
    use crate::task;

    #[test]
    fn more_operations_than_either_queue_holds_all_complete() {
        let results = on_shard(|| async {
            let (mut near, far) = UnixStream::pair().unwrap();
            let polls: Vec<_> =
                (0..3 * COMPLETIONS).map(|_| Operation::poll_socket(far.as_fd(), libc::POLLIN)).collect();
            task::next_turn().await;
            assert!(!polls.iter().any(Operation::is_complete));
            near.write_all(b"x").unwrap();
            futures_util::future::join_all(polls).await
        });
        assert!(results.into_iter().all(|events| events.unwrap() & libc::POLLIN as usize != 0));
    }

    #[test]
    fn a_dropped_poll_lets_its_socket_close_and_frees_its_slot() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let reader = std::thread::spawn(move || near.read(&mut [0]).unwrap());
        let read = on_shard(|| async move {
            let poll = Operation::poll_socket(far.as_fd(), libc::POLLIN);
            let key = key_of(poll.id);
            task::next_turn().await;
            drop((poll, far));
            while with_ring(|ring| ring.slots.contains(key)) || !reader.is_finished() {
                task::next_turn().await;
            }
            reader.join().unwrap()
        });
        assert_eq!(read, 0);
    }

    #[test]
    fn a_shards_workers_are_bounded() {
        let bound = on_shard(|| async {
            // Zeros change nothing, and are replaced by the bounds in force.
            let mut bound = [0; 2];
            with_ring(|ring| ring.uring.submitter().register_iowq_max_workers(&mut bound)).unwrap();
            bound
        });
        assert_eq!(bound, WORKERS);
    }
}
