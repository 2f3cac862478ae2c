//! How the machine is built, as `/sys` and `/proc` tell it, and which CPUs shards should take.
//!
//! Start at [`Topology::choose`]. A file that cannot be read never stops a start: a CPU is then a core
//! of its own on node 0, with no interrupts and no quota.

mod cgroup;
pub mod cpu_list;
mod mounts;
mod nic;
mod root;

use std::collections::{BTreeMap, BTreeSet};

pub use cgroup::cpu_quota;
pub use mounts::Mount;
pub use nic::{Interrupt, Nic};
pub use root::{Root, Unreadable};

/// What `shard.cpus` asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CpuChoice {
    /// All that the process may use, as far as its quota pays for them.
    #[default]
    Allowed,
    /// The same, less SMT siblings and the cores that take the network's interrupts.
    Auto,
    /// These, in this order. Never empty.
    List(Vec<usize>),
}

impl CpuChoice {
    /// `auto`, or a list of CPUs.
    pub fn parse(text: &str) -> Option<CpuChoice> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Some(CpuChoice::Auto);
        }
        cpu_list::parse(text).filter(|cpus| !cpus.is_empty()).map(CpuChoice::List)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("names CPU {cpu}, but this process may use only {}; choose among those", cpu_list::format(allowed))]
pub struct ForbiddenCpu {
    pub cpu: usize,
    pub allowed: Vec<usize>,
}

impl ForbiddenCpu {
    pub fn check(cpus: &[usize], allowed: &[usize]) -> Result<(), ForbiddenCpu> {
        match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            Some(&cpu) => Err(ForbiddenCpu { cpu, allowed: allowed.to_vec() }),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// By CPU, the lowest CPU of its core.
    cores: BTreeMap<usize, usize>,
    /// By CPU.
    nodes: BTreeMap<usize, usize>,
    nic_nodes: BTreeSet<usize>,
    interrupted_cpus: BTreeSet<usize>,
    quota: Option<f64>,
}

impl Topology {
    pub fn read(root: &Root) -> Topology {
        let mut topology = Topology { quota: cpu_quota(root).ok().flatten(), ..Topology::default() };
        for cpu in root.cpus("sys/devices/system/cpu/online").unwrap_or_default() {
            let siblings =
                root.cpus(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
            topology.cores.extend(siblings.map(|siblings| (cpu, siblings[0])));
        }
        for node in root.cpus("sys/devices/system/node/online").unwrap_or_default() {
            let cpus = root.cpus(format!("sys/devices/system/node/node{node}/cpulist")).unwrap_or_default();
            topology.nodes.extend(cpus.into_iter().map(|cpu| (cpu, node)));
        }
        for nic in Nic::all(root).unwrap_or_default() {
            topology.nic_nodes.extend(root.node_of(&nic.device).ok().flatten());
            let interrupts = nic.interrupts(root).unwrap_or_default();
            topology.interrupted_cpus.extend(interrupts.into_iter().flat_map(|interrupt| interrupt.cpus));
        }
        topology
    }

    /// Names a core by the lowest of its CPUs.
    pub fn core_of(&self, cpu: usize) -> usize {
        self.cores.get(&cpu).copied().unwrap_or(cpu)
    }

    pub fn cores_of(&self, cpus: &[usize]) -> BTreeSet<usize> {
        cpus.iter().map(|&cpu| self.core_of(cpu)).collect()
    }

    pub fn node_of(&self, cpu: usize) -> usize {
        self.nodes.get(&cpu).copied().unwrap_or(0)
    }

    /// The CPUs for shards, best first. `allowed` is the affinity mask, which a cpuset has narrowed already.
    ///
    /// Under a quota there are more CPUs than it pays for. Processes with consecutive `seat`s then take
    /// different ones, so that the brokers of one machine do not all crowd on its first. Seat 1 has the best.
    pub fn choose(
        &self,
        choice: &CpuChoice,
        allowed: &[usize],
        seat: usize,
    ) -> Result<Vec<usize>, ForbiddenCpu> {
        // A fraction of a CPU is left to the helper threads: a shard on it would get them all throttled.
        let paid_for = self.quota.map_or(usize::MAX, |cpus| (cpus as usize).max(1));
        let mut cpus = match choice {
            CpuChoice::List(cpus) => return ForbiddenCpu::check(cpus, allowed).map(|()| cpus.clone()),
            CpuChoice::Allowed if paid_for >= allowed.len() => allowed.to_vec(),
            CpuChoice::Allowed => self.cores_first(allowed),
            CpuChoice::Auto => self.quiet_cores(allowed),
        };
        if paid_for < cpus.len() {
            let blocks = cpus.len() / paid_for;
            let block = (seat % blocks + blocks - 1) % blocks;
            cpus = cpus[block * paid_for..][..paid_for].to_vec();
        }
        Ok(cpus)
    }

    /// One CPU of each core, node by node from those with a network card.
    pub fn one_per_core(&self, cpus: &[usize]) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let mut firsts = Vec::from_iter(cpus.iter().copied().filter(|&cpu| seen.insert(self.core_of(cpu))));
        firsts.sort_by_key(|&cpu| (!self.nic_nodes.contains(&self.node_of(cpu)), self.node_of(cpu), cpu));
        firsts
    }

    /// [`one_per_core`](Self::one_per_core), and then their siblings.
    pub fn cores_first(&self, cpus: &[usize]) -> Vec<usize> {
        let firsts = self.one_per_core(cpus);
        firsts.iter().chain(cpus.iter().filter(|cpu| !firsts.contains(cpu))).copied().collect()
    }

    fn quiet_cores(&self, allowed: &[usize]) -> Vec<usize> {
        let interrupted = BTreeSet::from_iter(self.interrupted_cpus.iter().map(|&cpu| self.core_of(cpu)));
        let cores = self.one_per_core(allowed);
        let is_quiet = |cpu: &usize| !interrupted.contains(&self.core_of(*cpu));
        let quiet = Vec::from_iter(cores.iter().copied().filter(is_quiet));
        // Interrupts that are spread over half the cores cost each of them little, and avoiding them much.
        if 2 * quiet.len() > cores.len() { quiet } else { cores }
    }
}
