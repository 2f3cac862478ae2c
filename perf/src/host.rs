//! The machine: who runs on which cores, and its state before a round.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use memmap2::MmapOptions;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cores {
    /// One for the broker, and another for the load
    One,
    /// All of them, shared with the load
    All,
}

pub struct Placement {
    cores: Cores,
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

    /// Waits, within reason, until the broker's core has not frozen for a while. A virtual machine
    /// hands memory back to its host some seconds after it was freed, and stands still meanwhile.
    pub fn wait_until_calm(&self, limit: Duration) -> Result<()> {
        const CALM: Duration = Duration::from_millis(2500);
        const FREEZE: Duration = Duration::from_millis(4);
        run_on(&self.broker)?;
        let (began, mut calm_since) = (Instant::now(), Instant::now());
        while calm_since.elapsed() < CALM && began.elapsed() < limit {
            let before = Instant::now();
            thread::sleep(Duration::from_micros(200));
            if before.elapsed() > FREEZE {
                calm_since = Instant::now();
            }
        }
        self.enter()
    }

    pub fn load_threads(&self) -> usize {
        (self.load.len() / 2).max(1)
    }

    pub fn describe(&self) -> String {
        match self.cores {
            Cores::One => "the broker on one core and the load on another".to_owned(),
            Cores::All => format!("the broker and the load sharing all {} cores", self.broker.len()),
        }
    }
}

fn run_on(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

fn allowed_cpus() -> Result<Vec<usize>> {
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
    Ok(format!(
        "{} CPUs ({model}), {:.0} GiB, Linux {}.",
        allowed_cpus()?.len(),
        kib / 1_048_576.0,
        kernel.trim()
    ))
}

/// Takes memory and frees it. A virtual machine may have handed its free memory back to its host,
/// and getting it again would then cost a broker more than its writes do.
pub fn touch_memory(bytes: u64) -> Result<()> {
    MmapOptions::new()
        .len(bytes as usize)
        .populate()
        .map_anon()
        .context("cannot take memory for the page cache")?;
    Ok(())
}
