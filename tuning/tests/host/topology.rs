//! Which CPUs shards take.

use shardlog_shards::topology::{Topology, cpu_quota};
use shardlog_tuning::{CpuChoice, cpu_list};

use crate::machine::{Machine, NIC};

fn choose(machine: &Machine, setting: &str, allowed: &str, seat: usize) -> String {
    let (choice, allowed) =
        (CpuChoice::parse(setting).unwrap_or_default(), cpu_list::parse(allowed).unwrap());
    let chosen = Topology::read(&machine.root()).choose(&choice, &allowed, seat);
    chosen.map_or_else(|error| error.to_string(), |cpus| cpu_list::format(&cpus))
}

#[test]
fn the_default_is_the_affinity_mask_and_a_list_must_be_within_it() {
    let machine = Machine::two_sockets();
    assert_eq!(choose(&machine, "", "2-5,18", 1), "2-5,18");
    assert_eq!(choose(&machine, "18,2", "2-5,18", 1), "18,2");
    assert_eq!(
        choose(&machine, "2,6", "2-5,18", 1),
        "names CPU 6, but this process may use only 2-5,18; choose among those"
    );
}

#[test]
fn auto_leaves_out_siblings_and_interrupted_cores_and_starts_at_the_card() {
    let machine = Machine::two_sockets();
    // Neither the card's management interrupt (CPU 15) nor the card that is down (CPU 3) counts.
    assert_eq!(choose(&machine, "auto", "0-31", 1), "8-15,1-7");
    machine.interrupt(NIC, 101, "mlx5_comp1@pci:0000:81:00.0", "25", "25");
    assert_eq!(choose(&machine, "auto", "0-31", 1), "8,10-15,1-7");
    assert_eq!(choose(&machine, "auto", "2,16-20", 1), "2,17,19-20");
}

#[test]
fn auto_keeps_interrupted_cores_if_they_are_half_of_all() {
    assert_eq!(choose(&Machine::small_vm(), "auto", "0-1", 1), "0-1");
    let machine = Machine::two_sockets();
    (0..8).for_each(|queue| {
        _ = machine.interrupt(NIC, 100 + queue, "eth0-TxRx", "8-15", &(8 + queue).to_string())
    });
    assert_eq!(choose(&machine, "auto", "0-31", 1), "8-15,0-7");
}

#[test]
fn the_tightest_quota_above_the_process_limits_the_cpus() {
    let machine = Machine::two_sockets();
    machine.set("sys/fs/cgroup/system.slice/cpu.max", "450000 100000");
    machine.set("sys/fs/cgroup/system.slice/shardlog.service/cpu.max", "800000 100000");
    assert_eq!(
        [1, 2, 3, 0].map(|seat| choose(&machine, "", "0-31", seat)),
        ["8-11", "12-15", "0-3", "28-31"]
    );
    assert_eq!(choose(&machine, "auto", "0-31", 3), "1-4");
    assert_eq!(choose(&machine, "0-7", "0-31", 1), "0-7");
    machine.set("sys/fs/cgroup/system.slice/cpu.max", "10000 100000");
    assert_eq!(choose(&machine, "", "0-31", 1), "8");
}

#[test]
fn a_containers_quota_is_found_in_the_first_version_of_cgroups() {
    let machine = Machine::small_vm();
    machine.set("proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/");
    machine.mount("0:31 /docker/1f /sys/fs/cgroup/cpu,cpuacct ro master:12 - cgroup cgroup rw,cpu,cpuacct");
    machine.set("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", 100000);
    for (quota, cpus) in [(150000, Some(1.5)), (-1, None)] {
        machine.set("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota);
        assert_eq!(cpu_quota(&machine.root()).unwrap(), cpus);
    }
}

#[test]
fn a_machine_that_shows_nothing_gives_all_that_is_allowed() {
    assert_eq!(["", "auto"].map(|setting| choose(&Machine::empty(), setting, "1-3", 1)), ["1-3", "1-3"]);
}
