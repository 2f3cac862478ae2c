//! Runs one workload against scratch brokers with different settings, and ranks them.
//!
//! Each round tries every [`Candidate`] once, on a new broker and in a new order, so that whatever
//! drifts on the machine falls on all alike. Start at [`Sweep`].

mod candidates;
mod properties;
mod ranking;
mod scratch;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use candidates::{Candidate, Space};
pub use properties::Output;
pub use ranking::{Failed, Ranked, Ranking};
use ranking::{Sample, Tried};
use scratch::Scratch;
use shardlog_bench::{Acks, NewTopic, Pacing, Produce, Records, Report, Target, Workload};
use shardlog_shards::host::{allowed_cpus, confine_to};
use shardlog_shards::topology::{ForbiddenCpu, Root, Topology};
use shardlog_wire::Compression;

/// A run is preceded by one this many times shorter, which is not counted.
const WARM_UP_DIVISOR: u32 = 5;
/// What a record that is sent alone takes in the log, beyond its value.
const RECORD_OVERHEAD_BYTES: u64 = 72;
const BATCHED_RECORD_OVERHEAD_BYTES: u64 = 12;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum SweepError {
    #[error("{flag} {cause}")]
    Cpu { flag: &'static str, cause: ForbiddenCpu },
    #[error("that makes {0} combinations; give fewer values, for at most {max}", max = candidates::MOST)]
    TooMany(usize),
    #[error("cannot keep scratch data in {}: {cause}; choose another --dir", dir.display())]
    Dir { dir: PathBuf, cause: io::Error },
    #[error("{} has {free_mib} MiB free, and a run needs {needed_mib}; lower --max-mib, or choose another --dir", dir.display())]
    NoRoom { dir: PathBuf, free_mib: u64, needed_mib: u64 },
    #[error("cannot write {}: {cause}; choose another --output", file.display())]
    Output { file: PathBuf, cause: io::Error },
    #[error("no combination ran; the first said: {0}")]
    NothingRan(String),
    #[error("the sweep was interrupted")]
    Interrupted,
    #[error("cannot choose this thread's CPUs: {0}")]
    Affinity(io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The most records a second.
    Throughput,
    /// The lowest 99th percentile of the milliseconds to an acknowledgement, at so many records a second.
    P99 { rate: f64 },
}

impl Goal {
    pub fn unit(self) -> &'static str {
        match self {
            Goal::Throughput => "records/s",
            Goal::P99 { .. } => "ms",
        }
    }
}

/// The workload, and how to measure it.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub goal: Goal,
    /// A figure to reach, in the goal's unit.
    pub target: Option<f64>,
    pub record_bytes: usize,
    pub partitions: i32,
    pub connections: usize,
    pub topic_configs: Vec<(String, String)>,
    pub rounds: usize,
    /// A run ends after this long, or once it has written about `max_bytes`.
    pub duration: Duration,
    pub max_bytes: u64,
    /// The `shardlog` binary.
    pub program: PathBuf,
    /// Where the brokers keep their data, which is removed after each run.
    pub dir: PathBuf,
}

/// A run that has ended.
pub struct Step<'a> {
    /// Counts from 1, up to `of`, which shrinks when a candidate fails and is not tried again.
    pub number: usize,
    pub of: usize,
    pub candidate: &'a Candidate,
    /// In the goal's unit.
    pub figure: Result<f64, &'a str>,
}

impl Sweep {
    /// The combinations in `space`, on this machine.
    pub fn candidates(&self, space: &Space) -> Result<Vec<Candidate>, SweepError> {
        let allowed = allowed_cpus().map_err(SweepError::Affinity)?;
        space.candidates(self.goal, &Topology::read(&Root::this_machine()), &allowed)
    }

    /// Measures them all. Raising `stop` ends it within a second, leaving no broker and no data behind.
    pub fn run(
        &self,
        candidates: Vec<Candidate>,
        stop: &AtomicBool,
        progress: &mut dyn FnMut(Step),
    ) -> Result<Ranking, SweepError> {
        self.check_room()?;
        let allowed = allowed_cpus().map_err(SweepError::Affinity)?;
        let mut all = Vec::from_iter(
            candidates.into_iter().map(|candidate| Tried { candidate, samples: Ok(Vec::new()) }),
        );
        let (mut number, mut of) = (0, all.len() * self.rounds);
        for rounds_left in (0..self.rounds).rev() {
            let mut order = Vec::from_iter(all.iter_mut());
            fastrand::shuffle(&mut order);
            for Tried { candidate, samples } in order {
                let Ok(so_far) = samples else { continue };
                let sample = self.measure(candidate, stop);
                confine_to(&allowed).map_err(SweepError::Affinity)?;
                if stop.load(Ordering::Relaxed) {
                    return Err(SweepError::Interrupted);
                }
                number += 1;
                of -= if sample.is_err() { rounds_left } else { 0 };
                let figure = sample.as_ref().map(|sample| sample.figure).map_err(String::as_str);
                progress(Step { number, of, candidate, figure });
                match sample {
                    Ok(sample) => so_far.push(sample),
                    Err(error) => *samples = Err(error),
                }
            }
        }
        Ranking::new(self.goal, self.target, all)
    }

    fn check_room(&self) -> Result<(), SweepError> {
        let unusable = |cause| SweepError::Dir { dir: self.dir.clone(), cause };
        let probe = scratch::directory(&self.dir).map_err(unusable)?;
        let disk = nix::sys::statvfs::statvfs(probe.path()).map_err(|errno| unusable(errno.into()))?;
        // The warm-up writes too, and the broker reserves space ahead.
        let (free, needed) =
            (disk.blocks_available().saturating_mul(disk.fragment_size()), self.max_bytes.saturating_mul(2));
        if free < needed {
            return Err(SweepError::NoRoom {
                dir: self.dir.clone(),
                free_mib: free >> 20,
                needed_mib: needed >> 20,
            });
        }
        Ok(())
    }

    /// Leaves the calling thread on the load's CPUs.
    fn measure(&self, candidate: &Candidate, stop: &AtomicBool) -> Result<Sample, String> {
        // The broker's helper threads inherit this.
        confine_to(&candidate.cpus).map_err(|error| error.to_string())?;
        let mut broker = Scratch::spawn(&self.program, &self.dir, &candidate.broker_settings())
            .map_err(|error| format!("cannot start {}: {error}", self.program.display()))?;
        confine_to(&candidate.load_cpus).map_err(|error| error.to_string())?;
        let address = broker.address(PATIENCE, stop)?;
        let mut load = |divisor| {
            let (target, workload) = self.load(candidate, &address, broker.id(), divisor);
            let report = shardlog_bench::run(&target, &workload, &mut |_| broker.kill_if(stop));
            broker.kill_if(stop);
            report.map_err(|error| broker.complaint().unwrap_or_else(|| error.to_string()))
        };
        load(WARM_UP_DIVISOR)?;
        self.sample(&load(1)?).ok_or_else(|| "nothing was written; give a longer --duration".to_owned())
    }

    fn load(&self, candidate: &Candidate, address: &str, pid: u32, divisor: u32) -> (Target, Workload) {
        let target = Target {
            bootstrap: vec![address.to_owned()],
            security: Default::default(),
            topic: "sweep".to_owned(),
            connections: self.connections,
            threads: candidate.load_cpus.len(),
            duration: self.duration / divisor,
            timeout: PATIENCE,
            broker_pid: Some(pid),
        };
        let rate = if let Goal::P99 { rate } = self.goal { Some(rate) } else { None };
        let per_batch =
            if rate.is_some() { 1 } else { (candidate.batch_bytes / self.record_bytes.max(1)).max(1) };
        let overhead = (RECORD_OVERHEAD_BYTES / per_batch as u64).max(BATCHED_RECORD_OVERHEAD_BYTES);
        let limit = self.max_bytes / u64::from(divisor) / (self.record_bytes as u64 + overhead);
        // Whatever the batches' size, the broker is to take them, unless the user says otherwise.
        let mut configs = self.topic_configs.clone();
        if !configs.iter().any(|(key, _)| key == "max.message.bytes") {
            configs.push(("max.message.bytes".to_owned(), i32::MAX.to_string()));
        }
        let new_topic = NewTopic { partitions: Some(self.partitions), replication_factor: None, configs };
        let produce = Produce {
            records: Records { new_topic, bytes: self.record_bytes, rate, limit: Some(limit.max(1)) },
            batch_bytes: candidate.batch_bytes,
            linger: Duration::from_millis(candidate.linger_ms.unwrap_or(0).into()),
            acks: Acks::All,
            compression: Compression::None,
            in_flight: 5,
            batches_per_request: 1,
            key_bytes: None,
            pacing: Pacing::Spin,
        };
        (target, Workload::Produce(produce))
    }

    fn sample(&self, report: &Report) -> Option<Sample> {
        let flow = report.produced.as_ref()?;
        Some(Sample {
            figure: match self.goal {
                Goal::Throughput => flow.records_per_second,
                Goal::P99 { .. } => flow.latency_ms?.p99,
            },
            broker_cores: report.broker?.cpu_seconds / report.seconds,
            fell_behind: report.unsent_records > 0,
            load_was_the_limit: report.generator.was_the_limit,
        })
    }
}
