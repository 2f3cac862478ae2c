//! How other threads wake a shard's tasks: through a queue, and a bell if the shard sleeps.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};

use io_uring::opcode;
use io_uring::types::Fd;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::Operation;

thread_local! {
    static HERE: OnceCell<Arc<Bell>> = const { OnceCell::new() };
}

/// On cache lines of its own, as the next allocation may be another shard's.
#[repr(align(64))]
struct Bell {
    calls: mpsc::Sender<Arc<Call>>,
    is_asleep: AtomicBool,
    counter: EventFd,
}

/// Wakes one task.
struct Call {
    task: Waker,
    bell: Arc<Bell>,
    /// So that the queue is never longer than there are tasks.
    is_queued: AtomicBool,
}

/// The shard's end.
pub(super) struct Ear {
    bell: Arc<Bell>,
    calls: mpsc::Receiver<Arc<Call>>,
    /// Taken from the queue to see that there is one.
    first: Option<Arc<Call>>,
    read: Option<Operation>,
}

pub(super) fn install() -> io::Result<Ear> {
    let (sender, calls) = mpsc::channel();
    let counter = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
    let bell = Arc::new(Bell { calls: sender, is_asleep: false.into(), counter });
    assert!(HERE.with(|here| here.set(bell.clone())).is_ok(), "a thread is one shard");
    Ok(Ear { bell, calls, first: None, read: None })
}

/// A waker that any thread may use, for the calling shard's task that has `task` from the executor.
pub(crate) fn waker_for(task: Waker) -> Waker {
    let bell = HERE.with(|here| here.get().cloned()).expect("only a shard has tasks");
    Arc::new(Call { task, bell, is_queued: false.into() }).into()
}

impl Wake for Call {
    #[inline]
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    #[inline]
    fn wake_by_ref(self: &Arc<Self>) {
        let bell = &self.bell;
        if HERE.try_with(|here| here.get().is_some_and(|here| Arc::ptr_eq(here, bell))) == Ok(true) {
            return self.task.wake_by_ref();
        }
        if !self.is_queued.swap(true, AcqRel) && bell.calls.send(self.clone()).is_ok() {
            // With the fence in `sleep`: either this sees that the shard sleeps, or the shard sees the call.
            fence(SeqCst);
            if bell.is_asleep.load(Relaxed) && bell.is_asleep.swap(false, Relaxed) {
                while bell.counter.write(1) == Err(nix::errno::Errno::EINTR) {}
            }
        }
    }
}

impl Ear {
    /// Has an operation complete when the bell rings.
    pub fn listen(&mut self) {
        if self.read.as_ref().is_none_or(Operation::is_complete) {
            let mut count = vec![0; size_of::<u64>()];
            let read =
                opcode::Read::new(Fd(self.bell.counter.as_raw_fd()), count.as_mut_ptr(), count.len() as u32);
            // SAFETY: the entry writes only to `count`, which is kept with it and not looked at. `HERE` keeps the
            // descriptor open.
            self.read = Some(unsafe { Operation::start(read.build(), Some(Rc::new(count))) });
        }
    }

    pub fn is_called(&mut self) -> bool {
        self.first = self.first.take().or_else(|| self.calls.try_recv().ok());
        self.first.is_some()
    }

    /// Runs `sleep` unless there has been a call. One that comes during it rings the bell.
    pub fn sleep(&mut self, sleep: impl FnOnce()) {
        self.bell.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        if !self.is_called() {
            sleep();
        }
        self.bell.is_asleep.store(false, Relaxed);
    }

    pub fn wake_called(&mut self) {
        // No task runs meanwhile, so none registers again, and the calls soon end.
        for call in self.first.take().into_iter().chain(self.calls.try_iter()) {
            // A swap, so that the task sees what came before a wake that found it queued.
            call.is_queued.swap(false, AcqRel);
            call.task.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_channel::oneshot;

    use crate::mailbox::tests::on_shard;

    #[test]
    fn no_wake_is_lost_however_it_falls_against_the_shard_going_to_sleep() {
        let (questions, asked) = std::sync::mpsc::channel::<oneshot::Sender<u32>>();
        std::thread::spawn(move || {
            for answer in asked {
                (0..fastrand::u32(..200)).for_each(|_| std::hint::spin_loop());
                answer.send(1).unwrap();
            }
        });
        let answers = on_shard(|| async move {
            let mut answers = 0;
            for _ in 0..20_000 {
                let (answer, answered) = oneshot::channel();
                questions.send(answer).unwrap();
                answers += answered.await.unwrap();
            }
            answers
        });
        assert_eq!(answers, 20_000);
    }
}
