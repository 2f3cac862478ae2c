//! Runs the threads of a load, reports their progress, and measures the time and CPU that they take.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::error::Result;
use crate::meter::Meter;
use crate::report::Usage;
use crate::tally::{Counts, Latencies, Tally};
use crate::timeline::Timeline;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// Lets every thread start before the clock does.
const LEAD_IN: Duration = Duration::from_millis(5);

/// The totals so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub elapsed: Duration,
    pub produced: Counts,
    pub consumed: Counts,
}

/// What the threads of a run share.
#[derive(Debug)]
pub struct Board {
    began: Instant,
    began_ms: i64,
    totals: Mutex<Progress>,
    failed: AtomicBool,
}

impl Board {
    /// Nanoseconds since the run began.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// A time of the run as a record's timestamp.
    #[inline]
    pub fn timestamp_ms(&self, at_ns: u64) -> i64 {
        self.began_ms + (at_ns / 1_000_000) as i64
    }

    pub fn totals(&self) -> MutexGuard<'_, Progress> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether some thread has failed, so that the others should stop.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }
}

/// What one thread did, or all of them.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub produced: Tally,
    pub consumed: Tally,
    /// When the work could begin, which a group's members must wait for.
    pub began_ns: u64,
    /// When the last reply came.
    pub ended_ns: u64,
    /// The share of its time that the busiest thread was not waiting.
    pub busy: f64,
    /// How long after their time the requests of a fixed rate were ready to go.
    pub lateness: Latencies,
    /// Records of a fixed rate that were never sent.
    pub unsent: u64,
    /// Offsets read that held no record.
    pub skipped: u64,
}

impl Outcome {
    /// How long the work took; never 0.
    pub fn nanoseconds(&self) -> u64 {
        self.ended_ns.saturating_sub(self.began_ns).max(1)
    }

    pub fn merge(&mut self, other: &Outcome) {
        self.began_ns = self.began_ns.max(other.began_ns);
        self.produced += &other.produced;
        self.consumed += &other.consumed;
        self.ended_ns = self.ended_ns.max(other.ended_ns);
        self.busy = self.busy.max(other.busy);
        self.lateness.0 += &other.lateness.0;
        self.unsent += other.unsent;
        self.skipped += other.skipped;
    }
}

/// A finished run.
#[derive(Debug)]
pub struct Measured {
    pub outcome: Outcome,
    pub threads: usize,
    pub own: Usage,
    pub broker: Option<Usage>,
    pub timeline: Timeline,
}

/// Runs each job on a thread of its own, then `settle`, which is part of the measurement.
pub fn watch<Job: FnOnce(&Board) -> Result<Outcome> + Send>(
    jobs: Vec<Job>,
    broker_pid: Option<u32>,
    progress: &mut dyn FnMut(Progress),
    settle: impl FnOnce(&Board, &mut Outcome) -> Result<()>,
) -> Result<Measured> {
    let (threads, mut outcome, mut timeline) = (jobs.len(), Outcome::default(), Timeline::default());
    let (own, broker) = (usage_from_now(process::id())?, broker_pid.map(usage_from_now).transpose()?);
    let board = &Board {
        began: Instant::now() + LEAD_IN,
        began_ms: shardlog_wire::now_ms() + LEAD_IN.as_millis() as i64,
        totals: Mutex::default(),
        failed: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        let (done, results) = mpsc::channel();
        let start_and_follow = || {
            for (number, job) in jobs.into_iter().enumerate() {
                let done = done.clone();
                thread::Builder::new().name(format!("load-{number}")).spawn_scoped(scope, move || {
                    while Instant::now() < board.began {
                        thread::yield_now();
                    }
                    let _ = done.send(job(board));
                })?;
            }
            drop(done);
            let mut next = board.began + PROGRESS_EVERY;
            loop {
                let wake = next.min(board.began + timeline.next_due());
                match results.recv_timeout(wake.saturating_duration_since(Instant::now())) {
                    Ok(result) => outcome.merge(&result?),
                    Err(RecvTimeoutError::Disconnected) => return Result::<()>::Ok(()),
                    Err(RecvTimeoutError::Timeout) => {
                        let totals = *board.totals();
                        let now = Progress { elapsed: board.began.elapsed(), ..totals };
                        timeline.offer(now);
                        if Instant::now() >= next {
                            progress(now);
                            next = Instant::now() + PROGRESS_EVERY;
                        }
                    }
                }
            }
        };
        start_and_follow().inspect_err(|_| board.failed.store(true, Ordering::Relaxed))
    })?;
    settle(board, &mut outcome)?;
    Ok(Measured { outcome, threads, timeline, own: own()?, broker: broker.map(|usage| usage()).transpose()? })
}

fn usage_from_now(pid: u32) -> Result<impl FnOnce() -> Result<Usage>> {
    let meter = Meter { pid };
    let before = meter.cpu()?;
    Ok(move || {
        let cpu_seconds = meter.cpu()?.saturating_sub(before).as_secs_f64();
        Ok(Usage { cpu_seconds, peak_resident_mib: meter.peak_resident_mib()? })
    })
}
