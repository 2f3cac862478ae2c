//! CPUs: their speed, their quota, their siblings and their clock.

use std::collections::BTreeSet;

use shardlog_shards::topology::{Unreadable, cpu_list, cpu_quota};

use super::{Checked, Finding, Host, Row, counted};
use crate::Change;

/// Those that a process reads without a system call, best first.
const FAST_CLOCKS: [&str; 7] = [
    "tsc",
    "arch_sys_counter",
    "kvm-clock",
    "hyperv_clocksource_tsc_page",
    "timebase",
    "tod",
    "riscv_clocksource",
];

pub(super) fn rows(host: &Host) -> Vec<Row> {
    vec![
        Row::new(
            "cpu-governor",
            "A CPU that slows down between bursts meets each new one at low speed.",
            governor(host),
        ),
        Row::new(
            "cpu-quota",
            "A group that has spent its quota is stopped for the rest of the period.",
            quota(host),
        ),
        Row::new(
            "smt",
            "Two shards on one core slow each other down, and each looks less busy than it is.",
            smt(host),
        ),
        Row::new(
            "clock-source",
            "Shards read the clock at every turn; a slow one costs a system call each time.",
            clock(host),
        ),
    ]
}

fn governor(host: &Host) -> Checked {
    let (mut found, mut changes, mut stuck) = (BTreeSet::new(), Vec::new(), false);
    // Interrupts and write-back run on the others, so every CPU counts.
    for cpu in host.root.cpus("sys/devices/system/cpu/online")? {
        // CPUs that share a clock link to one policy.
        let file = host.root.resolve(format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"))?;
        let governor = host.root.text(&file)?;
        if governor != "performance" {
            let offered = host.root.text(file.with_file_name("scaling_available_governors"))?;
            let change = Change::new(file, &governor, "performance");
            if !offered.split_whitespace().any(|name| name == "performance") {
                stuck = true;
            } else if !changes.contains(&change) {
                changes.push(change);
            }
        }
        found.insert(governor);
    }
    let finding = Finding::ok(Vec::from_iter(found).join(", ")).mend(changes, "use the performance governor");
    Ok(finding.warn_if(stuck, "load the cpufreq_performance module, and use that governor"))
}

fn quota(host: &Host) -> Checked {
    let Some(quota) = cpu_quota(&host.root)? else { return Ok(Finding::ok("none")) };
    let used = host.shard_cpus()?.len();
    let found = format!("{quota:.2} CPUs, with shards on {used}");
    Ok(Finding::ok(found)
        .warn_if(used as f64 > quota, format!("raise the quota to {used}, or use fewer CPUs")))
}

fn smt(host: &Host) -> Checked {
    let cpus = host.shard_cpus()?;
    let siblings =
        |cpu| host.root.cpus(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    let cores = cpus.iter().map(siblings).collect::<Result<BTreeSet<_>, Unreadable>>()?;
    let state = if cores.iter().any(|core| core.len() > 1) { "on" } else { "off" };
    let found =
        format!("{state}; shards on CPUs {}, in {}", cpu_list::format(&cpus), counted(cores.len(), "core"));
    let advice = "set shard.cpus=auto, unless `shardlog tune sweep` finds that the siblings help";
    Ok(Finding::ok(found).warn_if(cores.len() < cpus.len(), advice))
}

fn clock(host: &Host) -> Checked {
    let file = "sys/devices/system/clocksource/clocksource0/current_clocksource";
    let current = host.root.text(file)?;
    let finding = Finding::ok(&current);
    if FAST_CLOCKS.contains(&&*current) {
        return Ok(finding);
    }
    // The kernel takes a clock that it has found unstable off this list.
    let offered = host.root.text("sys/devices/system/clocksource/clocksource0/available_clocksource")?;
    Ok(match FAST_CLOCKS.iter().find(|&&fast| offered.split_whitespace().any(|name| name == fast)) {
        Some(fast) => finding.mend([Change::new(file, current, fast)], format!("use {fast}")),
        None => finding.warn_if(true, "no fast clock is on offer; the kernel's log may say why"),
    })
}
