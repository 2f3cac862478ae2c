//! Tasks and time, on the calling shard.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_lite::future;
use glommio::timer::Timer;

use crate::{Signal, clock, meter};

const IDLE_WORKERS: usize = 256;

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// One of the executor's tasks, which runs ours one after another. Starting one of those takes a lock that all
/// shards share, and a fetch would do so for each shard that it asks.
#[derive(Default)]
struct Worker {
    next: Cell<Option<Task>>,
    has_next: Signal,
}

thread_local! {
    static IDLE: RefCell<Vec<Rc<Worker>>> = RefCell::default();
    static TURN: Cell<u64> = const { Cell::new(0) };
    static AWAITING_TURN: RefCell<Vec<Waker>> = RefCell::default();
}

/// Starts a task that runs to its end. It first runs later in this turn, never inside this call.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let worker = IDLE.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        let (worker, queue) = (Rc::<Worker>::default(), glommio::executor().current_task_queue());
        glommio::spawn_local_into(worker.clone().work(), queue).expect("the current queue exists").detach();
        worker
    });
    worker.next.set(Some(Box::pin(task)));
    worker.has_next.raise();
}

impl Worker {
    async fn work(self: Rc<Self>) {
        loop {
            self.has_next.wait().await;
            let mut task = self.next.take().expect("it comes with the signal");
            future::poll_fn(move |cx| {
                let began = Instant::now();
                clock::note(began);
                let polled = task.as_mut().poll(cx);
                meter::note_run(began.elapsed());
                polled
            })
            .await;
            if IDLE.with_borrow(Vec::len) >= IDLE_WORKERS {
                return;
            }
            IDLE.with_borrow_mut(|idle| idle.push(self.clone()));
        }
    }
}

pub async fn sleep(duration: Duration) {
    // Far enough to mean never, and near enough not to overflow the clock.
    Timer::new(duration.min(Duration::from_secs(1 << 30))).await;
}

pub async fn sleep_until(deadline: Instant) {
    sleep(deadline.saturating_duration_since(Instant::now())).await;
}

/// `work`'s result, or `None` if the deadline comes first, which drops it.
pub async fn until<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    let expired = async {
        sleep_until(deadline).await;
        None
    };
    future::or(async { Some(work.await) }, expired).await
}

/// Lets the shard look at its sockets and mailbox before this task goes on. Long loops call this.
pub async fn next_turn() {
    let turn = Turn::now();
    future::poll_fn(|cx| turn.poll_end(cx)).await;
}

/// The time between two looks at the sockets. Turns are counted only while somebody waits for one to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn(u64);

impl Turn {
    pub fn now() -> Self {
        Self(TURN.get())
    }

    pub fn poll_end(self, cx: &Context<'_>) -> Poll<()> {
        if TURN.get() != self.0 {
            return Poll::Ready(());
        }
        AWAITING_TURN.with_borrow_mut(|wakers| {
            if wakers.is_empty() {
                spawn(end_turn());
            }
            wakers.push(cx.waker().clone());
        });
        Poll::Pending
    }
}

/// A plain yield is not enough: the executor polls for I/O only once no task is ready. A timer
/// that has expired by then wakes this task in that same poll, without a sleep.
async fn end_turn() {
    let mut delay = Duration::from_nanos(200);
    let mut timer = None;
    future::poll_fn(|cx| {
        if timer.is_some() {
            return Poll::Ready(());
        }
        while Pin::new(timer.insert(Timer::new(delay))).poll(cx).is_ready() {
            delay *= 2;
        }
        Poll::Pending
    })
    .await;
    TURN.set(TURN.get() + 1);
    AWAITING_TURN.with_borrow_mut(|wakers| wakers.drain(..).for_each(Waker::wake));
}
