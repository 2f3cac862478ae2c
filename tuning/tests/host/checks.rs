//! What `tune check` finds.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use shardlog_tuning::{Row, Status};

use crate::machine::{CLOCK, Machine, NIC, NVME};

fn lines(rows: &[Row]) -> String {
    rows.iter().map(|row| format!("{} {:?} {}\n", row.name, row.status, row.found)).collect()
}

fn changes(row: &Row) -> Vec<String> {
    row.changes.iter().map(|change| format!("{} {}", change.file.display(), change.to)).collect()
}

#[test]
fn an_untuned_server_with_two_sockets() {
    let rows = Machine::two_sockets().check("");
    let expected = "\
cpu-governor Warn powersave
cpu-quota Ok none
smt Warn on; shards on CPUs 0-31, in 16 cores
clock-source Ok tsc
nic-numa:eth0 Ok node 1, with 16 of 32 shards
nic-queues:eth0 Ok 4 receive queues
irq-affinity:eth0 Warn 4 interrupts on CPUs 0
irqbalance Warn running
socket-buffers Warn rmem_max 212992, wmem_max 212992, tcp_rmem 6291456, tcp_wmem 4194304
socket-backlog Warn somaxconn 65535, tcp_max_syn_backlog 2048
tcp-slow-start Warn after every pause
file-system:/data/shardlog Ok xfs on /data
disk-numa:nvme0n1 Ok node 0, with 16 of 32 shards
disk-scheduler:nvme0n1 Warn mq-deadline, on a solid-state disk
read-ahead:nvme0n1 Warn 128 KiB
dirty-pages Ok background limit 6400 MiB, hard limit 12800 MiB
swappiness Warn 60
transparent-huge-pages Warn always
numa-balancing Warn on
open-files Ok 524288
locked-memory Ok 65536 KiB, for 32 shards
io-uring Ok available, on Linux 6.8.0-45-generic
";
    assert_eq!(lines(&rows), expected);
    assert!(rows.iter().all(|row| row.advice.is_none() == (row.status == Status::Ok)));
    assert_eq!(rows[0].changes.len(), 16, "one for each policy");
}

#[test]
fn a_small_virtual_machine() {
    let found = lines(&Machine::small_vm().check(""));
    for line in [
        "cpu-governor Unknown cannot read /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor: it does not exist",
        "smt Ok off; shards on CPUs 0-1, in 2 cores",
        "nic-numa:eth0 Ok the machine has one node",
        "irq-affinity:eth0 Ok 2 interrupts on CPUs 0-1",
        "irqbalance Ok not running",
        "disk-scheduler:vda Ok none, on a virtual disk",
    ] {
        assert!(found.lines().any(|it| it == line), "{line}\n{found}");
    }
}

#[test]
fn without_files_every_row_is_there_and_unknown() {
    let kinds = |rows: &[Row]| {
        BTreeSet::from_iter(rows.iter().map(|row| row.name.split(':').next().unwrap().to_owned()))
    };
    let rows = Machine::empty().check("");
    assert!(
        rows.iter().all(|row| row.status == Status::Unknown && row.changes.is_empty()),
        "{}",
        lines(&rows)
    );
    assert_eq!(kinds(&rows), kinds(&Machine::two_sockets().check("")));

    let manual = include_str!("../../../docs/tuning.md");
    kinds(&rows)
        .iter()
        .for_each(|name| assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual"));
}

#[test]
fn one_bad_file_makes_only_its_row_unknown() {
    for (file, name) in [
        ("proc/sys/net/ipv4/tcp_wmem", "socket-buffers"),
        ("proc/meminfo", "dirty-pages"),
        ("proc/irq/102/smp_affinity_list", "irq-affinity:eth0"),
        ("proc/sys/kernel/io_uring_disabled", "io-uring"),
        (&format!("{NVME}/queue/scheduler"), "disk-scheduler:nvme0n1"),
        (&format!("{NIC}/numa_node"), "nic-numa:eth0"),
    ] {
        let machine = Machine::two_sockets();
        let assert_unknown = || {
            let unknown =
                Vec::from_iter(machine.check("").into_iter().filter(|row| row.status == Status::Unknown));
            assert!(
                matches!(&unknown[..], [row] if row.name == name && row.changes.is_empty()),
                "{}",
                lines(&unknown)
            );
        };
        machine.set(file, "no such value");
        assert_unknown();
        fs::remove_file(machine.path(file)).unwrap();
        assert_unknown();
        // Unlike a lack of permission, this stops root too.
        fs::create_dir(machine.path(file)).unwrap();
        assert_unknown();
    }
}

#[test]
fn no_content_of_any_file_causes_a_panic() {
    let machine = Machine::small_vm();
    for (file, value) in machine.values() {
        for content in [&b""[..], b"0", b"-1", b"18446744073709551615", b"\xff \xc3\xa9 [", b"0 0"] {
            fs::write(&file, content).unwrap();
            assert!(machine.check("auto").len() >= 22);
        }
        fs::write(file, value).unwrap();
    }
}

#[test]
fn interrupts_go_to_the_cards_node_and_avoid_shards_where_they_can() {
    let machine = Machine::two_sockets();
    let targets =
        |cpus| Vec::from_iter(machine.row(cpus, "irq-affinity:eth0").changes.into_iter().map(|it| it.to));
    assert_eq!(targets(""), ["8", "9", "10", "11"]);
    assert_eq!(targets("0-13"), ["14", "15", "14", "15"]);
    assert_eq!(targets("auto"), ["8"; 4]);

    (100..104).for_each(|number| _ = machine.set(format!("proc/irq/{number}/effective_affinity_list"), 12));
    assert_eq!(targets(""), ["8", "9", "10", "11"], "on the right node, but all on one core");
    fs::set_permissions(machine.path("proc/irq/100/smp_affinity_list"), PermissionsExt::from_mode(0o444))
        .unwrap();
    assert_eq!(targets("").len(), 3);
    assert_eq!(machine.row("", "irq-affinity:eth0").found, "4 interrupts on CPUs 12, 1 placed by the kernel");
}

#[test]
fn too_few_queues_are_made_up_for_by_steering() {
    let machine = Machine::two_sockets();
    (1..4).for_each(|queue| {
        fs::remove_dir_all(machine.path(format!("sys/class/net/eth0/queues/rx-{queue}"))).unwrap()
    });
    assert_eq!(
        changes(&machine.row("", "nic-queues:eth0")),
        ["/sys/class/net/eth0/queues/rx-0/rps_cpus ff00"]
    );
    assert_eq!(machine.row("0-3", "nic-queues:eth0").status, Status::Ok);
    machine.set("sys/class/net/eth0/queues/rx-0/rps_cpus", "0000ff00");
    assert_eq!(
        lines(&[machine.row("", "nic-queues:eth0")]),
        "nic-queues:eth0 Ok 1 receive queue, with RPS\n"
    );
}

#[test]
fn a_device_far_from_every_shard_is_named() {
    let machine = Machine::two_sockets();
    assert!(machine.row("0-7", "nic-numa:eth0").advice.unwrap().contains("node 1 (8-15,24-31)"));
    assert_eq!(
        ["0-7", "8-15"].map(|cpus| machine.row(cpus, "disk-numa:nvme0n1").status),
        [Status::Ok, Status::Warn]
    );
    machine.set(format!("{NIC}/numa_node"), -1);
    assert_eq!(machine.row("", "nic-numa:eth0").status, Status::Unknown);
}

#[test]
fn a_volume_is_followed_down_to_its_disks() {
    let (machine, volume) = (Machine::two_sockets(), "sys/devices/virtual/block/dm-0");
    let spinning = "sys/devices/pci0000:00/0000:00:17.0/ata1/host0/target0:0:0/0:0:0:0/block/sdb";
    machine.disk(spinning, "8:16", 1, "[none] mq-deadline bfq").disk(volume, "253:0", 0, "none");
    machine
        .link(format!("{volume}/slaves/sdb"), spinning)
        .link(format!("{volume}/slaves/nvme0n1p1"), format!("{NVME}/nvme0n1p1"));
    // The directory is a link to a mount with a space in its name.
    machine.mount("253:0 / /mnt/big\\040disk rw - ext4 /dev/mapper/logs rw");
    machine.set("mnt/big disk/logs/x", "").link("data/shardlog", "mnt/big disk/logs");
    let rows = machine.check("");
    let of_disks =
        rows.iter().filter(|row| row.name.starts_with("disk-") || row.name.starts_with("read-ahead"));
    let expected = [
        format!("/{NVME}/queue/scheduler none"),
        format!("/{spinning}/queue/scheduler mq-deadline"),
        format!("/{volume}/queue/read_ahead_kb 1024"),
    ];
    assert_eq!(Vec::from_iter(of_disks.flat_map(changes)), expected);
}

#[test]
fn a_file_system_that_could_lose_or_refuse_data_is_named() {
    for (mount, status, advice) in [
        ("0:40 / /data rw - tmpfs tmpfs rw", Status::Warn, "lost at a reboot"),
        ("0:41 / /data rw - nfs4 files:/logs rw,vers=4.2", Status::Warn, "XFS or ext4"),
        ("259:1 / /data rw - ext4 /dev/nvme0n1p1 rw,nobarrier", Status::Warn, "without nobarrier"),
        ("259:1 / /data ro,relatime - ext4 /dev/nvme0n1p1 rw", Status::Fail, "for writing"),
    ] {
        let row = Machine::two_sockets().mount(mount).row("", "file-system:/data/shardlog");
        assert!(row.status == status && row.advice.as_ref().unwrap().contains(advice), "{row:?}");
    }
}

#[test]
fn limits_and_policies_get_advice_and_no_changes() {
    let machine = Machine::two_sockets();
    let status = |cpus, name| {
        let row = machine.row(cpus, name);
        assert_eq!(row.changes, []);
        row.status
    };
    machine.limits("4096", "8388608");
    assert_eq!(
        [status("", "open-files"), status("", "locked-memory"), status("0-15", "locked-memory")],
        [Status::Warn, Status::Warn, Status::Ok]
    );
    machine.limits("unlimited", "65536");
    assert_eq!([status("", "open-files"), status("0", "locked-memory")], [Status::Ok, Status::Fail]);

    machine.set("sys/fs/cgroup/system.slice/cpu.max", "400000 100000");
    assert_eq!([status("", "cpu-quota"), status("0-7", "cpu-quota")], [Status::Ok, Status::Warn]);

    for (release, disabled, expected) in [
        ("5.14.0-427.el9.x86_64", "2", Status::Fail),
        ("6.8.0", "1", Status::Warn),
        ("5.4.0", "", Status::Fail),
        ("5.10.0", "", Status::Warn),
        ("6.1.0", "", Status::Ok),
    ] {
        machine.set("proc/sys/kernel/osrelease", release).set("proc/sys/kernel/io_uring_disabled", disabled);
        assert_eq!(status("", "io-uring"), expected, "{release}");
    }
}

#[test]
fn a_slow_clock_is_replaced_only_by_one_on_offer() {
    let machine = Machine::small_vm();
    machine.set(format!("{CLOCK}/current_clocksource"), "hpet");
    assert_eq!(changes(&machine.row("", "clock-source")), [format!("/{CLOCK}/current_clocksource tsc")]);
    let row = machine.set(format!("{CLOCK}/available_clocksource"), "hpet acpi_pm").row("", "clock-source");
    assert_eq!((row.status, row.changes), (Status::Warn, vec![]));
}

#[test]
fn a_socket_limit_is_raised_alone_and_never_lowered() {
    let machine = Machine::small_vm();
    machine
        .set("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t33554432")
        .set("proc/sys/net/ipv4/tcp_wmem", "8192\t65536\t4194304");
    assert_eq!(
        changes(&machine.row("", "socket-buffers"))[2..],
        ["/proc/sys/net/ipv4/tcp_wmem 8192 65536 16777216"]
    );
}

#[test]
fn the_sysctl_file_has_what_apply_would_write() {
    let machine = Machine::two_sockets();
    for low in ["net/core/somaxconn", "vm/dirty_ratio", "vm/dirty_background_ratio"] {
        machine.set(format!("proc/sys/{low}"), 0);
    }
    let setting = |change: shardlog_tuning::Change| {
        Some(format!(
            "{} = {}",
            change.file.to_str()?.strip_prefix("/proc/sys/")?.replace('/', "."),
            change.to
        ))
    };
    let applied =
        BTreeSet::from_iter(machine.check("").into_iter().flat_map(|row| row.changes).filter_map(setting));
    let file = include_str!("../../sysctl.d/60-shardlog.conf")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    assert_eq!(applied, file.map(|line| line.trim_start_matches('-').to_owned()).collect());
}
