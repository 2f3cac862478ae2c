//! Network cards: their node, their queues and where their interrupts go.

use std::collections::BTreeMap;

use shardlog_shards::topology::{CpuChoice, Interrupt, Nic, Unreadable, cpu_list};

use super::{Checked, Finding, Host, NUMA_REASON, Row, counted};
use crate::Change;

/// How many cores' packets one core is taken to handle.
const CORES_PER_NETWORK_CORE: usize = 8;
/// A node with fewer cannot spare one for interrupts.
const FEWEST_CORES_TO_SPARE_ONE: usize = 4;

const QUEUES_REASON: &str =
    "Each receive queue is served by one CPU, which limits the packets of all its connections.";
const AFFINITY_REASON: &str =
    "An interrupt stops whichever shard is on its CPU, and several on one CPU make it the slowest.";

pub(super) fn rows(host: &Host) -> Vec<Row> {
    let nics = Nic::all(&host.root).and_then(|nics| {
        let none = Unreadable { path: "sys/class/net".into(), cause: "it shows no card in use".to_owned() };
        if nics.is_empty() { Err(none) } else { Ok(nics) }
    });
    type Check = fn(&Host, &Nic) -> Checked;
    let checks: [(_, _, Check); 3] = [
        ("nic-numa", NUMA_REASON, |host, nic| host.nearness(&nic.device)),
        ("nic-queues", QUEUES_REASON, queues),
        ("irq-affinity", AFFINITY_REASON, affinity),
    ];
    let mut rows = Vec::new();
    for (name, reason, check) in checks {
        match &nics {
            Ok(nics) => rows.extend(
                nics.iter().map(|nic| Row::new(format!("{name}:{}", nic.name), reason, check(host, nic))),
            ),
            Err(unreadable) => rows.push(Row::new(name, reason, Err(unreadable.clone()))),
        }
    }
    rows.push(Row::new(
        "irqbalance",
        "It moves interrupts while the broker runs, onto shards too.",
        irqbalance(host),
    ));
    rows
}

/// One CPU of each core that should handle a card's packets. They are on its node, and without a
/// shard if there are such.
fn network_cpus(host: &Host, nic: &Nic) -> Result<Vec<usize>, Unreadable> {
    let (topology, node) = (&host.topology, host.root.node_of(&nic.device).ok().flatten());
    let mut cores = topology.one_per_core(&host.root.cpus("sys/devices/system/cpu/online")?);
    if cores.iter().any(|&cpu| Some(topology.node_of(cpu)) == node) {
        cores.retain(|&cpu| Some(topology.node_of(cpu)) == node);
    }
    // Shards that are placed automatically will make way.
    if host.choice == CpuChoice::Auto {
        if cores.len() >= FEWEST_CORES_TO_SPARE_ONE {
            cores.truncate(cores.len().div_ceil(CORES_PER_NETWORK_CORE));
        }
        return Ok(cores);
    }
    let taken = topology.cores_of(host.shards()?);
    let free = Vec::from_iter(cores.iter().copied().filter(|&cpu| !taken.contains(&topology.core_of(cpu))));
    Ok(if free.is_empty() { cores } else { free })
}

fn queues(host: &Host, nic: &Nic) -> Checked {
    let dir = format!("sys/class/net/{}/queues", nic.name);
    let mut queues = host.root.names(&dir)?;
    queues.retain(|name| name.starts_with("rx-"));
    let cpus = network_cpus(host, nic)?;
    let wanted =
        host.topology.cores_of(host.shards()?).len().div_ceil(CORES_PER_NETWORK_CORE).min(cpus.len());
    let found = counted(queues.len(), "receive queue");
    if queues.len() >= wanted {
        return Ok(Finding::ok(found));
    }
    let mut changes = Vec::new();
    for queue in queues {
        let file = format!("{dir}/{queue}/rps_cpus");
        let steered = host.root.text(&file)?;
        if steered.chars().all(|digit| matches!(digit, '0' | ',')) {
            changes.push(Change::new(file, steered, mask(&cpus)));
        }
    }
    let advice = format!(
        "get {wanted} queues with `ethtool -L`, or have the kernel steer packets to CPUs {} (RPS)",
        cpu_list::format(&cpus)
    );
    Ok(Finding::ok(if changes.is_empty() { found + ", with RPS" } else { found }).mend(changes, advice))
}

/// Hexadecimal, in words of 32 CPUs with the highest first.
fn mask(cpus: &[usize]) -> String {
    let mut words = vec![0u32; cpus.iter().max().map_or(1, |last| last / 32 + 1)];
    cpus.iter().for_each(|cpu| words[cpu / 32] |= 1 << (cpu % 32));
    let text = Vec::from_iter(words.iter().rev().map(|word| format!("{word:08x}"))).join(",");
    // The kernel refuses more digits than it has CPUs for.
    text.trim_start_matches('0').to_owned()
}

fn affinity(host: &Host, nic: &Nic) -> Checked {
    let (all, targets) = (nic.interrupts(&host.root)?, network_cpus(host, nic)?);
    let mut cpus = Vec::from_iter(all.iter().flat_map(|interrupt| interrupt.cpus.iter().copied()));
    cpus.sort_unstable();
    cpus.dedup();
    let mut found = counted(all.len(), "interrupt");
    if !all.is_empty() {
        found += &format!(" on CPUs {}", cpu_list::format(&cpus));
    }
    // The file of an interrupt that the kernel places by itself is read-only.
    let is_movable = |interrupt: &&Interrupt| {
        let file = host.root.join(Interrupt::affinity_file(interrupt.number));
        file.metadata().is_ok_and(|file| !file.permissions().readonly())
    };
    let movable = Vec::from_iter(all.iter().filter(is_movable));
    if movable.len() < all.len() {
        found += &format!(", {} placed by the kernel", all.len() - movable.len());
    }

    let mut load = BTreeMap::from_iter(host.topology.cores_of(&targets).into_iter().map(|core| (core, 0.0)));
    let mut astray = false;
    for interrupt in &movable {
        for &cpu in &interrupt.cpus {
            match load.get_mut(&host.topology.core_of(cpu)) {
                Some(load) => *load += 1.0 / interrupt.cpus.len() as f64,
                None => astray = true,
            }
        }
    }
    let fair_share = movable.len().div_ceil(targets.len()) as f64;
    let mut changes = Vec::new();
    if astray || load.values().any(|&load| load > fair_share + 0.5) {
        for (interrupt, cpu) in movable.iter().zip(targets.iter().cycle()) {
            let file = Interrupt::affinity_file(interrupt.number);
            changes.push(Change::new(&file, host.root.text(&file)?, cpu));
        }
        changes.retain(|change| change.from != change.to);
    }
    Ok(Finding::ok(found).mend(changes, format!("deal them out over CPUs {}", cpu_list::format(&targets))))
}

fn irqbalance(host: &Host) -> Checked {
    // Where other users' processes are hidden, so is the first.
    host.root.text("proc/1/comm")?;
    let is_it = |pid: &String| {
        pid.parse::<u32>().is_ok()
            && host.root.text(format!("proc/{pid}/comm")).is_ok_and(|name| name == "irqbalance")
    };
    let running = host.root.names("proc")?.iter().any(is_it);
    let advice = "run `systemctl disable --now irqbalance`, or it will undo the placing of interrupts";
    Ok(Finding::ok(if running { "running" } else { "not running" }).warn_if(running, advice))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_has_words_of_32_cpus() {
        assert_eq!(super::mask(&[0, 1, 4]), "13");
        assert_eq!(super::mask(&[1, 33, 64]), "1,00000002,00000002");
    }
}
