//! The CPU time that this process's control groups allow it, in either version of cgroups.

use std::path::Path;

use super::{Mount, Root, Unreadable};

/// The tightest quota of the process's group and those above it, in CPUs. `None` if there is none.
pub fn cpu_quota(root: &Root) -> Result<Option<f64>, Unreadable> {
    let (groups, mounts) = (root.text("proc/self/cgroup")?, Mount::all(root)?);
    let mut quotas = Vec::new();
    for line in groups.lines() {
        let [_, controllers, group] = Vec::from_iter(line.splitn(3, ':'))[..] else { continue };
        let unified = controllers.is_empty();
        if !unified && !controllers.split(',').any(|name| name == "cpu") {
            continue;
        }
        let is_hierarchy = |mount: &&Mount| match &*mount.file_system {
            "cgroup2" => unified,
            "cgroup" => !unified && mount.has_option("cpu"),
            _ => false,
        };
        for mount in mounts.iter().filter(is_hierarchy) {
            // A container has only its own part of the hierarchy mounted.
            let Ok(below) = Path::new(group).strip_prefix(&mount.subtree) else { continue };
            quotas.extend(below.ancestors().filter_map(|dir| quota_of(root, &mount.at.join(dir), unified)));
        }
    }
    Ok(quotas.into_iter().reduce(f64::min))
}

/// A group has no such file unless it has the CPU controller, and says `max` or -1 for no limit.
fn quota_of(root: &Root, group: &Path, unified: bool) -> Option<f64> {
    let (allowed, period): (u64, u64) = if unified {
        let text = root.text(group.join("cpu.max")).ok()?;
        let (allowed, period) = text.split_once(' ')?;
        (allowed.parse().ok()?, period.parse().ok()?)
    } else {
        let number = |name| root.number(group.join(name)).ok();
        (number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?)
    };
    (period > 0).then(|| allowed as f64 / period as f64)
}
