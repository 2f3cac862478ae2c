//! Tasks and time, on the calling shard.

use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future;
use glommio::timer::Timer;

/// Starts a task that runs to its end. It first runs after every task that is ready now, never
/// inside this call.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let queue = glommio::executor().current_task_queue();
    glommio::spawn_local_into(task, queue).expect("the current queue exists").detach();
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
///
/// A plain yield is not enough: the executor polls for I/O only once no task is ready. A timer
/// that has expired by then wakes this task in that same poll, without a sleep.
pub async fn next_turn() {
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
}
