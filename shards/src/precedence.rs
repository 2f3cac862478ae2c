//! Has a shard run ahead of every ordinary thread, for as long as it leaves them most of its CPU.
//!
//! The fair scheduler lets a thread that has the CPU keep it for milliseconds, often even against one that is
//! [`Prompt`](crate::host::Urgency::Prompt). A real-time thread does not wait. But a busy one would starve the threads
//! that write its files back, and one that spins on a queue would starve the sender that it interrupted. So it is
//! another thread, ranked above the shard, that decides: it also gets to run when the shard's turn never ends.
//! It is woken as the shard leaves the kernel, so only the kernel's own throttling bounds a single system call.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};
use nix::unistd::{Pid, gettid};

/// The CPU time that a real-time shard gets between two judgements. The kernel rounds it up to its next tick.
const ALLOWANCE: Duration = Duration::from_millis(2);
/// The time between two judgements of an ordinary shard.
const PROBATION: Duration = Duration::from_millis(100);
/// A real-time shard may want one part in so many of its CPU. It never waits for ordinary threads, so it cannot tell that
/// they fill the rest. With a half, brokers that share a full CPU stay real-time, and interrupt each other's batches.
const SHARE: u32 = 4;

/// A priority, where 0 is the fair scheduler's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    Ordinary = 0,
    Realtime = 1,
    Judge = 2,
}

/// Starts the judge of the calling thread, which must be pinned, and last as long as the process. The thread stays
/// ordinary where this fails, as it does without `CAP_SYS_NICE` or an `RLIMIT_RTPRIO` of 2.
pub fn claim() -> io::Result<()> {
    if !is_scheduled_by_default() {
        return Err(io::Error::other("the process was made nice, or given a scheduling policy"));
    }
    let shard = Judged::this_thread()?;
    shard.demand()?;
    keep_disk_priority()?;
    let (report, outcome) = mpsc::channel();
    thread::Builder::new().name("precedence".to_owned()).spawn(move || {
        let ranked = set_rank(gettid(), Rank::Judge);
        let is_ranked = ranked.is_ok();
        drop(report.send(ranked));
        if is_ranked && let Err(error) = shard.judge() {
            // A thread may always be lowered.
            drop(set_rank(shard.thread, Rank::Ordinary));
            tracing::warn!("shard.realtime: a shard is an ordinary thread from now on: {error}");
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

fn is_scheduled_by_default() -> bool {
    // SAFETY: it takes and returns integers.
    let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
    policy == libc::SCHED_OTHER.into() && niceness() <= 0
}

fn niceness() -> libc::c_int {
    // SAFETY: it takes and returns integers, and cannot fail for the calling thread.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

/// Unless a thread has an I/O priority of its own, the kernel derives one from its policy. A real-time shard's direct
/// writes would then hold back all else on the disk. This sets the one that the calling thread has as an ordinary one.
fn keep_disk_priority() -> io::Result<()> {
    const OF_THREAD: libc::c_int = 1;
    const CLASS_SHIFT: u32 = 13;
    const BEST_EFFORT: libc::c_int = 2 << CLASS_SHIFT;
    // SAFETY: it takes and returns integers.
    let own = Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_get, OF_THREAD, 0) })?;
    if own >> CLASS_SHIFT == 0 {
        let ordinary = BEST_EFFORT | ((niceness() + 20) / 5);
        // SAFETY: it takes and returns integers.
        Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_set, OF_THREAD, 0, ordinary) })?;
    }
    Ok(())
}

struct Judged {
    thread: Pid,
    cpu_clock: ClockId,
    schedstat: File,
}

impl Judged {
    fn this_thread() -> io::Result<Self> {
        let mut clock = 0;
        // SAFETY: the calling thread is alive, and `clock` outlives the call.
        let status = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) };
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status));
        }
        let schedstat = File::open("/proc/thread-self/schedstat")?;
        Ok(Self { thread: gettid(), cpu_clock: ClockId::from_raw(clock), schedstat })
    }

    /// Returns only if the kernel refuses something.
    fn judge(&self) -> io::Result<()> {
        let (mut rank, mut since, mut demand) = (Rank::Ordinary, Instant::now(), self.demand()?);
        loop {
            if rank == Rank::Ordinary {
                thread::sleep(PROBATION);
            } else {
                // On the shard's own clock, so an idle broker wakes nobody.
                match clock_nanosleep(self.cpu_clock, ClockNanosleepFlags::empty(), &ALLOWANCE.into()) {
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            let (now, demand_now) = (Instant::now(), self.demand()?);
            let is_modest = demand_now.saturating_sub(demand) <= (now - since) / SHARE;
            let earned = if is_modest { Rank::Realtime } else { Rank::Ordinary };
            if earned != rank {
                set_rank(self.thread, earned)?;
            }
            (rank, since, demand) = (earned, now, demand_now);
        }
    }

    /// The time that the shard has had its CPU or waited for it. Without the waits, a busy shard on a crowded CPU would
    /// seem modest.
    fn demand(&self) -> io::Result<Duration> {
        let mut text = [0; 64];
        let length = self.schedstat.read_at(&mut text, 0)?;
        parse_demand(&text[..length]).ok_or_else(|| io::Error::other("the kernel keeps no schedstat"))
    }
}

/// A kernel that does not keep these figures shows that the thread never had a turn.
fn parse_demand(schedstat: &[u8]) -> Option<Duration> {
    let mut fields =
        str::from_utf8(schedstat).ok()?.split_whitespace().map(|field| field.parse::<u64>().ok());
    let (ran, waited, turns) = (fields.next()??, fields.next()??, fields.next()??);
    (turns > 0).then(|| Duration::from_nanos(ran + waited))
}

/// Keeps the thread's niceness and slice. The threads that it starts, such as io_uring's workers, get the default of all three.
fn set_rank(thread: Pid, rank: Rank) -> io::Result<()> {
    let policy = if rank == Rank::Ordinary { libc::SCHED_OTHER } else { libc::SCHED_FIFO };
    let (policy, priority) = (policy | libc::SCHED_RESET_ON_FORK, rank as libc::c_int);
    // SAFETY: the kernel's `sched_param` is one integer, which it only reads.
    let status =
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, thread.as_raw(), policy, &raw const priority) };
    Ok(Errno::result(status).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demand_is_running_and_waiting_to_run() {
        let demands = ["700 20 3\n", "0 0 1\n", "0 0 0\n", ""].map(|text| parse_demand(text.as_bytes()));
        assert_eq!(demands, [Some(Duration::from_nanos(720)), Some(Duration::ZERO), None, None]);
    }
}
