//! Ordinary threads, for work that would block a shard.

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use crate::host::Urgency;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in the order given. Callers bound how many they have outstanding.
#[derive(Clone)]
pub struct Pool {
    jobs: mpsc::Sender<Job>,
}

impl Pool {
    /// Starts threads called `name`, which stay on `cpus`.
    pub fn start(name: &str, threads: usize, cpus: &[usize], urgency: Urgency) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let (queue, cpus) = (queue.clone(), cpus.to_vec());
            std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                // A CPU that is refused here is refused to its shard too, which says so.
                drop(crate::host::confine_to(&cpus));
                urgency.adopt();
                let next = || queue.lock().ok()?.recv().ok();
                while let Some(job) = next() {
                    job();
                }
            })?;
        }
        Ok(Self { jobs })
    }

    /// Queues `job` at once. It runs even if the result is dropped; any executor can await that.
    pub fn run<T, J>(&self, job: J) -> impl Future<Output = T> + use<T, J>
    where
        T: Send + 'static,
        J: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.detach(move || drop(done.send(job())));
        async { result.await.expect("a pool's job panicked") }
    }

    /// Queues a job whose end nobody awaits.
    pub fn detach(&self, job: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("a pool's threads outlive it");
    }
}

/// Lets a long job share a CPU with a shard without delaying it.
///
/// The kernel may leave a running thread its whole slice, which is milliseconds, however low its
/// priority. So the job offers the CPU often, and when that costs it a long wait, takes a tenth of
/// that wait for itself.
pub struct Pace {
    next_offer: Instant,
}

const SLICE: Duration = Duration::from_micros(30);
const LONGEST_SLICE: Duration = Duration::from_millis(1);

impl Default for Pace {
    fn default() -> Self {
        Self { next_offer: Instant::now() }
    }
}

impl Pace {
    /// Call this every few microseconds of work.
    #[inline]
    pub fn step(&mut self) {
        let offered = Instant::now();
        if offered >= self.next_offer {
            std::thread::yield_now();
            let resumed = Instant::now();
            self.next_offer = resumed + ((resumed - offered) / 10).clamp(SLICE, LONGEST_SLICE);
        }
    }
}
