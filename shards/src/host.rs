//! What the machine allows this process: CPUs and descriptors.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// The CPUs in the calling thread's affinity mask, in order.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}

/// Keeps the calling thread, and those it starts, on `cpus`.
pub fn confine_to(cpus: &[usize]) -> io::Result<()> {
    let mut mask = CpuSet::new();
    for &cpu in cpus {
        mask.set(cpu)?;
    }
    Ok(sched_setaffinity(Pid::from_raw(0), &mask)?)
}

/// Has the kernel kill the process of `command` when the thread that spawns it ends, however it ends.
pub fn die_with_this_thread(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}

/// How a thread competes for a CPU that it shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Takes the CPU as soon as it wakes. It gets no larger a share for that.
    Prompt,
    Ordinary,
    /// Never takes the CPU on waking, and gets a quarter of one that a shard could keep busy.
    /// `SCHED_IDLE` would starve the deletions that such a shard needs most.
    Background,
}

impl Urgency {
    /// Applies it to the calling thread, as far as the kernel allows; all works without.
    pub fn adopt(self) {
        // SAFETY: the structure is plain integers, for which all zeros is valid.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
        let size = size_of::<libc::sched_attr>() as u32;
        // SAFETY: the kernel writes at most `size` bytes to `attr`, which outlives the call.
        let status = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) };
        // A policy that the operator chose stays.
        if status != 0 || attr.sched_policy != libc::SCHED_OTHER as u32 {
            return;
        }
        match self {
            Self::Ordinary => return,
            // From Linux 6.12, a thread that asks for shorter slices preempts those with longer ones.
            Self::Prompt => attr.sched_runtime = 100_000,
            Self::Background => {
                (attr.sched_policy, attr.sched_nice) = (libc::SCHED_BATCH as u32, attr.sched_nice + 5)
            }
        }
        // SAFETY: the kernel only reads `attr`, whose size it set itself above.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
    }
}

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // An unlimited hard limit is above what the kernel grants (fs.nr_open).
    let raised = [hard, hard.min(1 << 20)]
        .into_iter()
        .find(|&to| setrlimit(Resource::RLIMIT_NOFILE, to, hard).is_ok());
    Ok(raised.unwrap_or(soft) as usize)
}

/// Makes a write past the limit on file size fail with an error, rather than end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler, so no code runs in a signal's context.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// The amount of dirty page cache at which the kernel starts writing back by itself. From about
/// one and a half times this, it puts writers to sleep.
pub fn dirty_background_bytes() -> Option<u64> {
    bytes_in_vmstat("nr_dirty_background_threshold")
}

/// The page cache of all programs that is still to be handed to a disk. Takes the longer, the more CPUs there are.
pub fn dirty_bytes() -> Option<u64> {
    bytes_in_vmstat("nr_dirty")
}

fn bytes_in_vmstat(name: &str) -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    let pages = counters.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    Some(pages.parse::<u64>().ok()? * page_bytes() as u64)
}

pub(crate) fn page_bytes() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .map_or(4096, |bytes| bytes as usize)
}
