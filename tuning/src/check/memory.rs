//! The page cache, and what the kernel does to the broker's memory.

use super::row::selection;
use super::{Checked, Finding, Host, Row};
use crate::Change;

pub(super) fn rows(host: &Host) -> Vec<Row> {
    vec![
        Row::new(
            "dirty-pages",
            "The broker keeps below the background limit by slowing producers; near the hard one, the kernel stops whole shards.",
            dirty_pages(host),
        ),
        Row::new(
            "swappiness",
            "A shard that touches a page in swap stops until the disk answers.",
            swappiness(host),
        ),
        Row::new(
            "transparent-huge-pages",
            "Huge pages for all memory enlarge the broker, and making one can stall a shard.",
            huge_pages(host),
        ),
        Row::new(
            "numa-balancing",
            "It unmaps pages to see who uses them, and shards never change node.",
            numa_balancing(host),
        ),
    ]
}

fn dirty_pages(host: &Host) -> Checked {
    let memory = host.root.parsed("proc/meminfo", |text| {
        let kib = text.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
        kib.trim().parse::<u64>().ok()?.checked_mul(1024)
    })?;
    let share = |percent: u8| (memory / 100).saturating_mul(percent.into());
    let (mut found, mut advice, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    // High limits do no harm, since the broker starts its own write-behind by 1 GiB.
    for (what, key, default, enough) in
        [("background", "dirty_background", 10, 256 << 20), ("hard", "dirty", 20, 512 << 20)]
    {
        let [bytes_file, ratio_file] = ["bytes", "ratio"].map(|unit| format!("/proc/sys/vm/{key}_{unit}"));
        let (bytes, ratio): (u64, u8) = (host.root.number(&bytes_file)?, host.root.number(&ratio_file)?);
        let limit = if bytes > 0 { bytes } else { share(ratio) };
        found.push(format!("{what} limit {} MiB", limit >> 20));
        if limit < share(default).min(enough) {
            advice.push(format!("vm.{key}_ratio={default}"));
            let change = Change::new(ratio_file, if bytes > 0 { bytes } else { ratio.into() }, default);
            changes.push(Change { from_file: (bytes > 0).then(|| bytes_file.into()), ..change });
        }
    }
    Ok(Finding::ok(found.join(", ")).mend(changes, format!("set {}", advice.join(" and "))))
}

fn swappiness(host: &Host) -> Checked {
    let file = "proc/sys/vm/swappiness";
    let value: u32 = host.root.number(file)?;
    // Its first line is a heading.
    if host.root.text("proc/swaps")?.lines().count() <= 1 {
        return Ok(Finding::ok(format!("{value}, with no swap")));
    }
    Ok(Finding::ok(value).mend((value > 10).then(|| Change::new(file, value, 1)), "set vm.swappiness=1"))
}

fn huge_pages(host: &Host) -> Checked {
    let file = "sys/kernel/mm/transparent_hugepage/enabled";
    let (mode, _) = host.root.parsed(file, selection)?;
    Ok(Finding::ok(&mode).mend((mode == "always").then(|| Change::new(file, mode, "madvise")), "use madvise"))
}

fn numa_balancing(host: &Host) -> Checked {
    if host.nodes()?.len() == 1 {
        return Ok(Finding::ok("the machine has one node"));
    }
    let file = "proc/sys/kernel/numa_balancing";
    let mode: u32 = host.root.number(file)?;
    // The next bit moves pages between kinds of memory, which is not ours to stop.
    let change = (mode & 1 != 0).then(|| Change::new(file, mode, mode & !1));
    Ok(Finding::ok(if change.is_some() { "on" } else { "off" })
        .mend(change, "turn kernel.numa_balancing off"))
}
