//! Starts a shard's thread and executor, and explains why it could not.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder};
use io_uring::{IoUring, Probe, opcode};
use nix::sys::resource::{Resource, getrlimit};

use crate::host::Urgency;
use crate::reactor::Reactor;
use crate::{ShardId, task};

/// What glommio demands of `RLIMIT_MEMLOCK`.
pub const MEMLOCK_BYTES: u64 = 512 << 10;
/// The least that glommio accepts. File data never passes through its registered buffers.
const IO_MEMORY_BYTES: usize = 64 << 10;
/// In effect never. Glommio would stop running tasks to look at its own rings, which are empty, and could fall asleep there.
const PREEMPTION: Duration = Duration::from_secs(1 << 30);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is not available ({0}); use Linux 5.8 or later, set the sysctl \
         kernel.io_uring_disabled=0, and in a container allow the io_uring system calls"
    )]
    NoIoUring(io::Error),
    #[error(
        "the limit on locked memory is {0} KiB, and io_uring needs 512 KiB for each shard; \
         raise it with `ulimit -l` or LimitMEMLOCK="
    )]
    Memlock(u64),
    #[error(
        "shard {shard} cannot start on CPU {cpu} ({cause}); check shard.cpus, and the limits on \
         locked memory (`ulimit -l`) and open files (`ulimit -n`)"
    )]
    Shard { shard: ShardId, cpu: usize, cause: String },
}

/// Glommio panics where the kernel lacks something, so ask first.
pub(crate) fn probe_kernel() -> Result<(), StartError> {
    if let Ok((soft, _)) = getrlimit(Resource::RLIMIT_MEMLOCK)
        && soft < MEMLOCK_BYTES
    {
        return Err(StartError::Memlock(soft >> 10));
    }
    probe_io_uring().map_err(StartError::NoIoUring)
}

/// Whether this process may use io_uring, and the kernel has all of it that shards need.
pub fn probe_io_uring() -> io::Result<()> {
    let mut probe = Probe::new();
    IoUring::new(2)?.submitter().register_probe(&mut probe)?;
    // Tee is the operation that Linux 5.8 added.
    if !probe.is_supported(opcode::Tee::CODE) {
        return Err(io::Error::other("the kernel is too old"));
    }
    Ok(())
}

/// Runs `main` on a new shard. The receiver yields one value: whether the shard started.
pub(crate) fn spawn<F: Future<Output = ()> + 'static>(
    shard: ShardId,
    cpu: usize,
    spin: Duration,
    main: impl FnOnce() -> F + Send + 'static,
) -> mpsc::Receiver<Result<(), StartError>> {
    let (started, outcome) = mpsc::channel();
    let failed = move |cause: String| Err(StartError::Shard { shard, cpu, cause });
    let report = started.clone();
    let thread = std::thread::Builder::new().name(format!("shard-{shard}")).spawn(move || {
        let _guard = AbortOnPanic;
        match executor(cpu) {
            Err(cause) => drop(report.send(failed(cause))),
            Ok(executor) => executor.run(async {
                Urgency::Prompt.adopt();
                match Reactor::install(cpu, spin) {
                    Err(error) => drop(report.send(failed(error.to_string()))),
                    Ok(reactor) => {
                        drop(report.send(Ok(())));
                        task::spawn(main());
                        reactor.run().await
                    }
                }
            }),
        }
    });
    if let Err(error) = thread {
        drop(started.send(failed(error.to_string())));
    }
    outcome
}

fn executor(cpu: usize) -> Result<LocalExecutor, String> {
    // Glommio pins the thread too, but only after its first allocations.
    crate::host::confine_to(&[cpu]).map_err(|error| error.to_string())?;
    crate::numa::allocate_locally();
    let builder = LocalExecutorBuilder::new(glommio::Placement::Fixed(cpu)).io_memory(IO_MEMORY_BYTES);
    builder.preempt_timer(PREEMPTION).make().map_err(|error| error.to_string())
}

/// A panic takes the executor down, and its partitions would hang while the process looked alive.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use futures_lite::future;
    use nix::sys::resource::{UsageWho, getrusage};

    use super::*;
    use crate::{Shards, host, task};

    /// How often a shard gives up its CPU over 20 short waits.
    fn sleeps(spin: Duration) -> i64 {
        let shards = Shards::start(&host::allowed_cpus().unwrap()[..1], spin, |_| Rc::new(())).unwrap();
        future::block_on(shards.call(ShardId::new(0), |_| async {
            let count = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
            let before = count();
            for _ in 0..20 {
                task::sleep(Duration::from_millis(20)).await;
            }
            count() - before
        }))
    }

    #[test]
    fn a_shard_sleeps_only_once_it_has_spun() {
        let (eager, spinning) = (sleeps(Duration::ZERO), sleeps(Duration::from_secs(1)));
        assert!(eager >= 5 && spinning < 5, "{eager} and {spinning}");
    }
}
