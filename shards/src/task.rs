//! Tasks and time, on the calling shard.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_lite::future;

use crate::reactor::{self, Timer, Turn};
use crate::{Signal, meter};

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// One of the executor's tasks, which runs ours one after another. Starting one of those takes a lock that all
/// shards share, and a fetch would do so for each shard that it asks.
///
/// It never ends, so a shard keeps as many as it once had tasks. If another thread dropped its last waker, only
/// glommio's reactor could free it.
#[derive(Default)]
struct Worker {
    next: Cell<Option<Task>>,
    has_next: Signal,
}

thread_local! {
    static IDLE: RefCell<Vec<Rc<Worker>>> = RefCell::default();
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
        let waker = future::poll_fn(|cx| Poll::Ready(reactor::waker_for(cx.waker().clone()))).await;
        let waker = &waker;
        loop {
            self.has_next.wait().await;
            let mut task = self.next.take().expect("it comes with the signal");
            future::poll_fn(move |_| {
                let polled = task.as_mut().poll(&mut Context::from_waker(waker));
                meter::note_run();
                polled
            })
            .await;
            IDLE.with_borrow_mut(|idle| idle.push(self.clone()));
        }
    }
}

pub async fn sleep(duration: Duration) {
    // Far enough to mean never, and near enough not to overflow the clock.
    Timer::until(Instant::now() + duration.min(Duration::from_secs(1 << 30))).await;
}

pub async fn sleep_until(deadline: Instant) {
    Timer::until(deadline).await;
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
