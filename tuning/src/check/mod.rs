//! The checks of a host, a file for each part of it. None of them writes anything.

mod cpu;
mod disk;
mod memory;
mod network;
mod process;
mod row;
mod sockets;

use std::path::{Path, PathBuf};

pub(crate) use row::counted;
use row::{Checked, Finding};
pub use row::{Row, Status};
use shardlog_shards::topology::{CpuChoice, ForbiddenCpu, Root, Topology, Unreadable, cpu_list};

const NUMA_REASON: &str = "Data that crosses between sockets takes longer, and shares a narrower link.";

#[derive(Debug, thiserror::Error)]
#[error("shard.cpus {0}")]
pub struct HostError(#[from] ForbiddenCpu);

/// A machine, and how a broker would use it.
pub struct Host {
    root: Root,
    topology: Topology,
    choice: CpuChoice,
    /// The CPU of each shard.
    shards: Result<Vec<usize>, Unreadable>,
    data_dirs: Vec<PathBuf>,
}

impl Host {
    /// The arguments after `root` are the broker's `shard.cpus`, `shard.count`, `node.id` and `log.dirs`.
    pub fn new(
        root: Root,
        choice: CpuChoice,
        shard_count: Option<usize>,
        seat: usize,
        data_dirs: Vec<PathBuf>,
    ) -> Result<Host, HostError> {
        let topology = Topology::read(&root);
        let shards = match allowed_cpus(&root) {
            Ok(allowed) => {
                let cpus = topology.choose(&choice, &allowed, seat)?;
                Ok(cpus.iter().copied().cycle().take(shard_count.unwrap_or(cpus.len())).collect())
            }
            Err(unreadable) => Err(unreadable),
        };
        Ok(Host { root, topology, choice, shards, data_dirs })
    }

    fn shards(&self) -> Result<&[usize], Unreadable> {
        self.shards.as_deref().map_err(Clone::clone)
    }

    /// The CPUs that have a shard, in order.
    fn shard_cpus(&self) -> Result<Vec<usize>, Unreadable> {
        let mut cpus = self.shards()?.to_vec();
        cpus.sort_unstable();
        cpus.dedup();
        Ok(cpus)
    }

    fn nodes(&self) -> Result<Vec<usize>, Unreadable> {
        self.root.cpus("sys/devices/system/node/online")
    }

    /// Whether some shard is on the NUMA node of a device.
    fn nearness(&self, device: &Path) -> Checked {
        if self.nodes()?.len() == 1 {
            return Ok(Finding::ok("the machine has one node"));
        }
        let Some(node) = self.root.node_of(device)? else {
            let cause = "the firmware names no node".to_owned();
            return Err(Unreadable { path: self.root.inherited(device, "numa_node")?, cause });
        };
        let shards = self.shards()?;
        let near = shards.iter().filter(|&&cpu| self.topology.node_of(cpu) == node).count();
        let cpus = self.root.text(format!("sys/devices/system/node/node{node}/cpulist"))?;
        let advice = format!("include CPUs of node {node} ({cpus}) in shard.cpus, or move the device");
        let found = format!("node {node}, with {near} of {}", counted(shards.len(), "shard"));
        Ok(Finding::ok(found).warn_if(near == 0, advice))
    }
}

fn allowed_cpus(root: &Root) -> Result<Vec<usize>, Unreadable> {
    // The mask also names CPUs that could be plugged in.
    let online = root.cpus("sys/devices/system/cpu/online")?;
    root.parsed("proc/self/status", |status| {
        let mut cpus =
            cpu_list::parse(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)?;
        cpus.retain(|cpu| online.contains(cpu));
        (!cpus.is_empty()).then_some(cpus)
    })
}

/// A row for each setting that matters to the broker, with those of a device once for each device.
pub fn check(host: &Host) -> Vec<Row> {
    let parts = [cpu::rows, network::rows, sockets::rows, disk::rows, memory::rows, process::rows];
    parts.iter().flat_map(|rows| rows(host)).collect()
}
