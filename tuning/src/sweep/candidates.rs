//! The combinations of settings that a sweep tries, and the CPUs left for its load.

use std::fmt;

use serde::{Serialize, Serializer};
use shardlog_shards::topology::{CpuChoice, ForbiddenCpu, Topology, cpu_list};

use super::{Goal, SweepError};
use crate::check::counted;

pub(super) const MOST: usize = 1000;

/// The values to try. An empty list stands for a default that suits the machine and the goal.
#[derive(Clone, Debug, Default)]
pub struct Space {
    pub cpu_sets: Vec<CpuChoice>,
    pub shard_counts: Vec<usize>,
    pub spins_us: Vec<u32>,
    pub io_modes: Vec<String>,
    pub batch_bytes: Vec<usize>,
    /// Only at a fixed rate: otherwise every batch is full.
    pub lingers_ms: Vec<u32>,
    /// Not a dimension: where the load runs.
    pub load_cpus: Vec<usize>,
}

/// The field names are those of `shardlog tune sweep --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Candidate {
    pub shards: usize,
    #[serde(serialize_with = "as_list")]
    pub cpus: Vec<usize>,
    pub spin_us: u32,
    pub io_mode: String,
    #[serde(rename = "batch_size")]
    pub batch_bytes: usize,
    pub linger_ms: Option<u32>,
    #[serde(serialize_with = "as_list")]
    pub load_cpus: Vec<usize>,
}

fn as_list<S: Serializer>(cpus: &[usize], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&cpu_list::format(cpus))
}

impl Candidate {
    pub fn broker_settings(&self) -> [(&'static str, String); 4] {
        [
            ("shard.count", self.shards.to_string()),
            ("shard.cpus", cpu_list::format(&self.cpus)),
            ("shard.spin.us", self.spin_us.to_string()),
            ("log.io.mode", self.io_mode.clone()),
        ]
    }

    pub fn shares_cpus_with_the_load(&self) -> bool {
        self.cpus.iter().any(|cpu| self.load_cpus.contains(cpu))
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidate { spin_us, io_mode, batch_bytes, .. } = self;
        let (shards, cpus) = (counted(self.shards, "shard"), cpu_list::format(&self.cpus));
        write!(f, "{shards} on CPUs {cpus}, spin {spin_us} µs, {io_mode}, batches of {batch_bytes}")?;
        self.linger_ms.map_or(Ok(()), |linger| write!(f, ", linger {linger} ms"))
    }
}

/// `given` without repeats, or else `default`.
fn or<T: Clone + PartialEq>(given: &[T], default: &[T]) -> Vec<T> {
    let all = if given.is_empty() { default } else { given };
    all.iter()
        .enumerate()
        .filter(|(index, value)| !all[..*index].contains(value))
        .map(|(_, value)| value.clone())
        .collect()
}

impl Space {
    pub fn candidates(
        &self,
        goal: Goal,
        topology: &Topology,
        allowed: &[usize],
    ) -> Result<Vec<Candidate>, SweepError> {
        ForbiddenCpu::check(&self.load_cpus, allowed)
            .map_err(|cause| SweepError::Cpu { flag: "--load-cpus", cause })?;
        let layouts = self.layouts(topology, allowed)?;
        let (spins, io_modes) = (or(&self.spins_us, &[0, 50]), or(&self.io_modes, &["buffered".to_owned()]));
        let (batches, lingers) = match goal {
            Goal::Throughput => (or(&self.batch_bytes, &[16 << 10, 256 << 10]), vec![None]),
            Goal::P99 { .. } => (
                or(&self.batch_bytes, &[16 << 10]),
                or(&self.lingers_ms, &[0, 1]).into_iter().map(Some).collect(),
            ),
        };
        let sizes = [layouts.len(), spins.len(), io_modes.len(), batches.len(), lingers.len()];
        let count = sizes.into_iter().fold(1, usize::saturating_mul);
        if count > MOST {
            return Err(SweepError::TooMany(count));
        }
        let every_set = Vec::from_iter(layouts.iter().flat_map(|(_, cpus)| cpus.iter().copied()));
        let candidate = |mut index: usize| {
            let [layout, spin, io_mode, batch, linger] = sizes.map(|size| {
                let digit = index % size;
                index /= size;
                digit
            });
            let (shards, cpus) = layouts[layout].clone();
            // The same for all where that is possible, so that all are measured alike.
            let choices = [
                self.load_cpus.clone(),
                apart(topology, allowed, &every_set),
                apart(topology, allowed, &cpus),
            ];
            Candidate {
                shards,
                cpus,
                spin_us: spins[spin],
                io_mode: io_modes[io_mode].clone(),
                batch_bytes: batches[batch],
                linger_ms: lingers[linger],
                load_cpus: choices
                    .into_iter()
                    .find(|cpus| !cpus.is_empty())
                    .unwrap_or_else(|| allowed.to_vec()),
            }
        };
        Ok((0..count).map(candidate).collect())
    }

    /// Each shard count on each set of CPUs, of which fewer shards take the first.
    fn layouts(
        &self,
        topology: &Topology,
        allowed: &[usize],
    ) -> Result<Vec<(usize, Vec<usize>)>, SweepError> {
        let pool = self.broker_pool(topology, allowed);
        let mut layouts = Vec::new();
        for choice in or(&self.cpu_sets, &[CpuChoice::Auto, CpuChoice::Allowed]) {
            let among = if matches!(choice, CpuChoice::List(_)) { allowed } else { &pool };
            let mut cpus = topology
                .choose(&choice, among, 1)
                .map_err(|cause| SweepError::Cpu { flag: "--cpus", cause })?;
            let counts = match choice {
                // Fewer of these would be much the same as `auto`.
                CpuChoice::Allowed => {
                    cpus = topology.cores_first(&cpus);
                    vec![cpus.len()]
                }
                _ => [4, 2, 1].map(|divisor| cpus.len().div_ceil(divisor)).to_vec(),
            };
            for shards in or(&self.shard_counts, &counts) {
                layouts.push((shards, cpus[..shards.min(cpus.len())].to_vec()));
            }
        }
        Ok(or(&layouts, &[]))
    }

    /// What brokers may have when no CPUs are named for them. The load gets a quarter of the cores.
    fn broker_pool(&self, topology: &Topology, allowed: &[usize]) -> Vec<usize> {
        let cores = topology.one_per_core(allowed);
        let load = or(&self.load_cpus, &cores[cores.len() - cores.len().div_ceil(4)..]);
        or(&apart(topology, allowed, &load), allowed)
    }
}

/// Those of `allowed` that are not `taken`: on other cores, if there are any.
fn apart(topology: &Topology, allowed: &[usize], taken: &[usize]) -> Vec<usize> {
    let cores = topology.cores_of(taken);
    let others = Vec::from_iter(allowed.iter().copied().filter(|cpu| !taken.contains(cpu)));
    or(
        &Vec::from_iter(others.iter().copied().filter(|&cpu| !cores.contains(&topology.core_of(cpu)))),
        &others,
    )
}
