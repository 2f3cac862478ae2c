//! The data directories: their file systems, and the disks beneath those.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use shardlog_shards::topology::{Mount, Root, Unreadable};

use super::row::selection;
use super::{Checked, Finding, Host, NUMA_REASON, Row};
use crate::Change;

/// What a consumer fetches from a partition by default.
const READ_AHEAD_KIB: u64 = 1024;
/// More layers of device mapper and RAID than anyone stacks.
const MOST_LAYERS: usize = 8;

const FILE_SYSTEM_REASON: &str =
    "The log counts on a local file system that reserves space and honours fsync.";
const READ_AHEAD_REASON: &str =
    "Recovery, compaction and consumers that have fallen behind read long runs from the disk.";
const SCHEDULER_REASON: &str =
    "Ordering requests saves a spinning disk its seeks, and only costs a solid-state one time.";

pub(super) fn rows(host: &Host) -> Vec<Row> {
    let (root, mut rows) = (&host.root, Vec::new());
    let (mut volumes, mut disks, mut lost) = (BTreeSet::new(), BTreeSet::new(), None);
    for dir in &host.data_dirs {
        let mount = mount_of(root, dir);
        match mount.clone().and_then(|mount| volume_of(root, &mount)) {
            Ok(volume) => {
                disks.extend(disks_under(root, &volume, MOST_LAYERS));
                volumes.insert(volume);
            }
            Err(unreadable) => lost = Some(unreadable),
        }
        rows.push(Row::new(
            format!("file-system:{}", dir.display()),
            FILE_SYSTEM_REASON,
            mount.map(file_system),
        ));
    }
    type Check = fn(&Host, &Path) -> Checked;
    let checks: [(_, _, _, Check); 3] = [
        ("disk-numa", NUMA_REASON, &disks, Host::nearness),
        ("disk-scheduler", SCHEDULER_REASON, &disks, scheduler),
        // Only the device that holds the file system decides this.
        ("read-ahead", READ_AHEAD_REASON, &volumes, read_ahead),
    ];
    for (name, reason, devices, check) in checks {
        rows.extend(
            devices
                .iter()
                .map(|device| Row::new(format!("{name}:{}", name_of(device)), reason, check(host, device))),
        );
        rows.extend(lost.clone().map(|unreadable| Row::new(name, reason, Err(unreadable))));
    }
    rows
}

fn name_of(device: &Path) -> String {
    device.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The mount that holds `dir`, or will once the broker has created it.
fn mount_of(root: &Root, dir: &Path) -> Result<Mount, Unreadable> {
    let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
    let real =
        dir.ancestors().find_map(|known| Some(root.resolve(known).ok()?.join(dir.strip_prefix(known).ok()?)));
    let real = Path::new("/").join(real.unwrap_or(dir));
    let holders = Mount::all(root)?.into_iter().filter(|mount| real.starts_with(&mount.at));
    holders
        .max_by_key(|mount| mount.at.components().count())
        .ok_or_else(|| Unreadable::malformed("proc/self/mountinfo"))
}

/// The block device of a mount, as a directory under `sys/devices`.
fn volume_of(root: &Root, mount: &Mount) -> Result<PathBuf, Unreadable> {
    let device = root.resolve(format!("sys/dev/block/{}", mount.device)).or_else(|unreadable| {
        // Btrfs shows a device number of its own.
        let source = root.resolve(&mount.source).ok().filter(|source| source.starts_with("dev"));
        source
            .and_then(|source| root.resolve(format!("sys/class/block/{}", name_of(&source))).ok())
            .ok_or(unreadable)
    })?;
    Ok(whole(root, device))
}

/// A partition has no queue: it is a directory in that of its disk.
fn whole(root: &Root, mut device: PathBuf) -> PathBuf {
    if root.join(&device).join("partition").exists() {
        device.pop();
    }
    device
}

fn disks_under(root: &Root, volume: &Path, layers: usize) -> Vec<PathBuf> {
    let dir = volume.join("slaves");
    let members = Vec::from_iter(
        root.names(&dir).unwrap_or_default().iter().flat_map(|name| root.resolve(dir.join(name))),
    );
    if members.is_empty() || layers == 0 {
        return vec![volume.into()];
    }
    members.into_iter().flat_map(|member| disks_under(root, &whole(root, member), layers - 1)).collect()
}

fn file_system(mount: Mount) -> Finding {
    let finding = Finding::ok(format!("{} on {}", mount.file_system, mount.at.display()));
    let unsafe_option = ["nobarrier", "barrier=0"].into_iter().find(|option| mount.has_option(option));
    let slow_option = ["sync", "data=journal"].into_iter().find(|option| mount.has_option(option));
    let advice = match (&*mount.file_system, unsafe_option, slow_option) {
        _ if mount.has_option("ro") => {
            return finding.fail_if(true, "mount it for writing, or change log.dirs");
        }
        ("tmpfs" | "ramfs", ..) => "put log.dirs on a disk: this is lost at a reboot".to_owned(),
        ("overlay", ..) => "put log.dirs on a volume: this is lost with the container".to_owned(),
        ("xfs" | "ext4", Some(option), _) => {
            format!("mount it without {option}, with which fsync is not durable")
        }
        ("xfs" | "ext4", _, Some(option)) => format!("mount it without {option}, which slows every append"),
        ("xfs" | "ext4", ..) => return finding,
        _ => "put log.dirs on XFS or ext4".to_owned(),
    };
    finding.warn_if(true, advice)
}

fn scheduler(host: &Host, disk: &Path) -> Checked {
    let file = disk.join("queue/scheduler");
    let (current, offered) = host.root.parsed(&file, selection)?;
    let spins = host.root.number::<u8>(disk.join("queue/rotational"))? != 0;
    // These say that they spin whatever is behind them, and their host orders the requests again.
    let is_virtual = ["vd", "xvd"].iter().any(|prefix| name_of(disk).starts_with(prefix));
    let (kind, good): (_, &[_]) = match (is_virtual, spins) {
        (true, _) => ("virtual", &["none", "mq-deadline"]),
        (_, true) => ("spinning", &["mq-deadline"]),
        (_, false) => ("solid-state", &["none"]),
    };
    let is_better = !good.contains(&&*current) && offered.iter().any(|name| name == good[0]);
    let change = is_better.then(|| Change::new(file, &current, good[0]));
    Ok(Finding::ok(format!("{current}, on a {kind} disk")).mend(change, format!("use {}", good[0])))
}

fn read_ahead(host: &Host, volume: &Path) -> Checked {
    let file = volume.join("queue/read_ahead_kb");
    let kib: u64 = host.root.number(&file)?;
    let change = (kib < READ_AHEAD_KIB).then(|| Change::new(file, kib, READ_AHEAD_KIB));
    Ok(Finding::ok(format!("{kib} KiB")).mend(change, format!("raise it to {READ_AHEAD_KIB} KiB")))
}
