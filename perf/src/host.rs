//! The machine: who runs on which cores, and its state before a round.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use memmap2::{Advice, MmapMut, MmapOptions};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;
use nix::unistd::{Pid, SysconfVar, gettid, sysconf};
use shardlog_bench::Pacing;

use crate::Setup;

const THIS_THREAD: Pid = Pid::from_raw(0);
const TOUCHED_BYTES: u64 = 1500 << 20;
const NO_MEMORY: &str = "cannot take memory for the page cache";
/// The column of `/proc/stat` with the time that a hypervisor took.
const STOLEN: usize = 8;
/// That, idle time and waits for I/O. The kernel measures those, whereas it only samples busy time.
const UNUSED: [usize; 3] = [4, 5, STOLEN];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cores {
    /// One for the broker, and another for the load
    One,
    /// All of them, shared with the load
    All,
}

pub struct Placement {
    pub cores: Cores,
    pub broker: Vec<usize>,
    pub load: Vec<usize>,
}

impl Placement {
    pub fn new(cores: Cores) -> Result<Placement> {
        let cpus = allowed_cpus()?;
        if cores == Cores::All {
            return Ok(Placement { cores, broker: cpus.clone(), load: cpus });
        }
        ensure!(cpus.len() >= 2, "the broker and the load need a core each; try --cores all");
        // Neighbouring numbers can be two threads of one core, and so can numbers half the count apart.
        Ok(Placement { cores, broker: vec![cpus[0]], load: vec![cpus[cpus.len() - 1]] })
    }

    /// Moves this thread, and the threads that it starts, to the load's cores.
    pub fn enter(&self) -> Result<()> {
        run_on(&self.load)
    }

    /// Waits, within reason, until the broker's core has not frozen for a while, and no memory has gone to a host.
    /// A virtual machine hands back what was freed over many seconds. It stands still meanwhile, above all if it
    /// is reading the disk.
    fn wait_until_calm(&self, limit: Duration) -> Result<()> {
        let reports = || fs::read_to_string("/proc/interrupts").map_or(0, |text| free_page_reports(&text));
        run_on(&self.broker)?;
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            let reported = reports();
            wait_out_freezes(deadline);
            if reports() == reported {
                break;
            }
        }
        self.enter()
    }

    pub fn load_threads(&self) -> usize {
        (self.load.len() / 2).max(1)
    }

    /// On shared cores a spinning load would take one from the broker. The scheduler can move Kafka's
    /// threads off it, and cannot move a shard.
    pub fn pacing(&self) -> Pacing {
        match self.cores {
            Cores::One => Pacing::Spin,
            Cores::All => Pacing::Sleep,
        }
    }

    pub fn describe(&self) -> String {
        match self.cores {
            Cores::One => "the broker on one core and the load on another".to_owned(),
            Cores::All => format!("the broker and the load sharing all {} cores", self.broker.len()),
        }
    }
}

pub fn run_on(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

/// Lets this thread, and the processes that it starts, run only when their core is otherwise idle.
pub fn take_idle_priority() -> Result<()> {
    ensure!(chrt(gettid(), "--idle", "0")?, "chrt failed");
    Ok(())
}

/// Has a thread run ahead of ordinary ones, as a shard does under a light load. False if this process may not ask for it.
pub fn try_realtime_priority(thread: Pid) -> Result<bool> {
    chrt(thread, "--fifo", "1")
}

/// Whether the thread was given the policy.
fn chrt(thread: Pid, policy: &str, priority: &str) -> Result<bool> {
    let chrt = Command::new("chrt").args([policy, "--pid", priority, &thread.to_string()]).output();
    Ok(chrt.context("cannot run chrt; install util-linux")?.status.success())
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// The hardware and kernel, in a line.
pub fn describe() -> Result<String> {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let kib = field("/proc/meminfo", "MemTotal").and_then(|text| text.trim_end_matches(" kB").parse().ok());
    let kib: f64 = kib.context("cannot read /proc/meminfo")?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let congestion = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
    Ok(format!(
        "{} CPUs ({model}), {:.0} GiB, Linux {}, TCP with {}.",
        allowed_cpus()?.len(),
        kib / 1_048_576.0,
        kernel.trim(),
        congestion.trim()
    ))
}

/// For 10,000 partitions or 1,000 connections, here and in the processes started from here.
pub fn allow_many_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// Writes out the dirty pages of the file system that holds `dir`.
pub fn write_back(dir: &Path) -> Result<()> {
    Ok(nix::unistd::syncfs(File::open(dir)?)?)
}

/// Runs `work`, and returns the CPU seconds of the whole machine apart from this process and the loads
/// that it ran. They last until `dir` is written back, so that leaving dirty pages for later gains nothing.
pub fn machine_cpu<T>(dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let not_counted = || {
        let (cpus, mut seconds) = machine_seconds(&UNUSED)?;
        for who in [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN] {
            let usage = getrusage(who)?;
            seconds += (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        }
        anyhow::Ok((cpus, seconds))
    };
    let ((cpus, before), began) = (not_counted()?, Instant::now());
    let outcome = work()?;
    write_back(dir)?;
    let all = began.elapsed().as_secs_f64() * cpus as f64;
    Ok((outcome, (all - (not_counted()?.1 - before)).max(0.0)))
}

/// Runs `work`, and returns the seconds for which a hypervisor meanwhile took CPUs that had work.
pub fn stolen_during<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let before = machine_seconds(&[STOLEN])?.1;
    Ok((work()?, machine_seconds(&[STOLEN])?.1 - before))
}

/// The number of CPUs, and the sum of their time in these columns of `/proc/stat`.
fn machine_seconds(columns: &[usize]) -> Result<(usize, f64)> {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock has no tick")? as f64;
    let (cpus, ticks) =
        ticks(&fs::read_to_string("/proc/stat")?, columns).context("cannot read /proc/stat")?;
    Ok((cpus, ticks as f64 / ticks_per_second))
}

fn ticks(stat: &str, columns: &[usize]) -> Option<(usize, u64)> {
    let mut lines = stat.lines().filter(|line| line.starts_with("cpu"));
    let fields: Vec<_> = lines.next()?.split_whitespace().collect();
    let ticks = columns.iter().map(|&index| fields.get(index)?.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some((lines.count(), ticks))
}

/// Returns once this thread's core has not frozen for a while, or at the deadline.
fn wait_out_freezes(deadline: Instant) {
    const CALM: Duration = Duration::from_millis(2500);
    const FREEZE: Duration = Duration::from_millis(4);
    let mut calm_since = Instant::now();
    while calm_since.elapsed() < CALM && Instant::now() < deadline {
        let before = Instant::now();
        thread::sleep(Duration::from_micros(200));
        if before.elapsed() > FREEZE {
            calm_since = Instant::now();
        }
    }
}

/// How often a virtio balloon has handed free memory to the host, by `/proc/interrupts`.
fn free_page_reports(interrupts: &str) -> u64 {
    let lines = interrupts.lines().filter(|line| line.ends_with("reporting_vq"));
    lines.flat_map(|line| line.split_whitespace().skip(1).map_while(|count| count.parse::<u64>().ok())).sum()
}

/// Takes memory and frees it, for the page cache. A virtual machine may have handed its free memory back to its host,
/// and getting it again would then cost a broker more than its writes do. Linux hands over only whole blocks of 2 MiB,
/// so a page of each is kept until the next call.
pub fn ready_for_writes(setup: &Setup) -> Result<()> {
    const BLOCK: usize = 2 << 20;
    static KEPT: Mutex<Option<MmapMut>> = Mutex::new(None);

    let mut last = KEPT.lock().expect("nothing panics under this lock");
    *last = None;
    let page = sysconf(SysconfVar::PAGE_SIZE)?.context("memory has no pages")? as usize;
    let blocks = (setup.count(TOUCHED_BYTES).min(TOUCHED_BYTES) as usize).div_ceil(BLOCK);
    let (mut freed, mut kept) = (small_pages(blocks * (BLOCK - page))?, small_pages(blocks * page)?);
    for (most, one) in freed.chunks_mut(BLOCK - page).zip(kept.chunks_mut(page)) {
        most.iter_mut().step_by(page).chain(&mut one[..1]).for_each(|byte| *byte = 1);
    }
    std::hint::black_box(freed);
    *last = Some(kept);
    Ok(())
}

/// For a round that writes little and times its tail. The machine freezes while it hands memory to its host.
pub fn ready_for_latency(setup: &Setup) -> Result<()> {
    setup.placement.wait_until_calm(Duration::from_secs_f64(setup.seconds(40.0)))?;
    MmapOptions::new().len(TOUCHED_BYTES as usize / 12).populate().map_anon().context(NO_MEMORY).map(drop)
}

fn small_pages(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).context(NO_MEMORY)?;
    // Fails where there are no huge pages anyway.
    _ = memory.advise(Advice::NoHugePage);
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_time_is_idle_waiting_or_stolen() {
        let stat = "cpu  1 2 4 8 16 32 64 128 0 0\ncpu0 0\ncpu1 0\nintr 5\n";
        assert_eq!(ticks(stat, &UNUSED), Some((2, 8 + 16 + 128)));
    }

    #[test]
    fn only_the_balloons_reports_count() {
        let disk = " 36:  0  92444  PCI-MSIX-0000:00:02.0  1-edge  virtio1-req.0\n";
        let balloon = " 32:  44  3  PCI-MSIX-0000:00:01.0  4-edge  virtio0-reporting_vq\n";
        assert_eq!([disk, &[balloon, disk].concat()].map(free_page_reports), [0, 47]);
    }
}
