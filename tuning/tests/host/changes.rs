//! `tune apply` and `tune revert`.

use std::fs;

use shardlog_tuning::{Change, Outcome, Status, apply, revert, saved};

use crate::machine::{Machine, NVME};

const SWAPPINESS: &str = "proc/sys/vm/swappiness";
const RECORD: &str = "run/shardlog-tune/saved.json";

fn plan(machine: &Machine, cpus: &str) -> Vec<Change> {
    machine.check(cpus).into_iter().flat_map(|row| row.changes).collect()
}

fn failures(outcomes: &[Outcome]) -> Vec<&str> {
    outcomes.iter().filter(|it| it.error.is_some()).map(|it| &it.change.file.to_str().unwrap()[1..]).collect()
}

#[track_caller]
fn tune(machine: &Machine, cpus: &str) {
    assert_eq!(failures(&apply(&machine.root(), plan(machine, cpus)).unwrap()), [""; 0]);
}

/// Makes writing to a file fail, even for root.
fn jam(machine: &Machine, file: &str) {
    fs::remove_file(machine.path(file)).unwrap();
    fs::create_dir(machine.path(file)).unwrap();
}

#[test]
fn applying_mends_all_it_can_and_reverting_restores_every_file() {
    for (cpus, left) in
        [("auto", &["irqbalance"][..]), ("", &["smt", "irqbalance"]), ("0-13", &["irqbalance"])]
    {
        let machine = Machine::two_sockets();
        let before = machine.values();
        tune(&machine, cpus);
        let rows = machine.check(cpus);
        assert_eq!(
            Vec::from_iter(rows.iter().filter(|row| row.status != Status::Ok).map(|row| &row.name)),
            left
        );
        assert_eq!(plan(&machine, cpus), []);

        assert_eq!(failures(&revert(&machine.root()).unwrap()), [""; 0]);
        assert_eq!(machine.values(), before);
        assert!(revert(&machine.root()).unwrap().is_empty());
    }
}

#[test]
fn auto_makes_way_for_the_interrupts_that_were_moved_for_it() {
    let machine = Machine::two_sockets();
    tune(&machine, "auto");
    assert_eq!(machine.row("auto", "smt").found, "on; shards on CPUs 0-7,9-15, in 15 cores");
}

#[test]
fn applying_twice_keeps_the_first_old_values() {
    let machine = Machine::two_sockets();
    let before = machine.values();
    tune(&machine, "auto");
    tune(machine.set(SWAPPINESS, 30), "0-13");
    assert_eq!((&*machine.get(SWAPPINESS), &*machine.get("proc/irq/101/smp_affinity_list")), ("1", "15"));
    revert(&machine.root()).unwrap();
    assert_eq!(machine.values(), before);
}

#[test]
fn a_limit_in_bytes_is_restored_in_bytes() {
    let (machine, bytes, ratio) = (Machine::small_vm(), "proc/sys/vm/dirty_bytes", "proc/sys/vm/dirty_ratio");
    tune(machine.set(bytes, 50_000_000).set(ratio, 0), "");
    assert_eq!(machine.get(ratio), "20");
    // As the kernel does when the ratio is written.
    machine.set(bytes, 0);
    revert(&machine.root()).unwrap();
    assert_eq!(machine.get(bytes), "50000000");
}

#[test]
fn a_refused_change_is_not_saved_and_stops_no_other() {
    let machine = Machine::two_sockets();
    let changes = plan(&machine, "");
    jam(&machine, SWAPPINESS);
    assert_eq!(failures(&apply(&machine.root(), changes.clone()).unwrap()), [SWAPPINESS]);
    assert_eq!(saved(&machine.root()).unwrap().len(), changes.len() - 1);
    assert_eq!(plan(&machine, ""), []);
}

#[test]
fn a_refused_revert_can_be_tried_again_and_a_lost_device_is_forgotten() {
    let machine = Machine::two_sockets();
    tune(&machine, "");
    jam(&machine, SWAPPINESS);
    fs::remove_dir_all(machine.path(NVME)).unwrap();
    assert_eq!(failures(&revert(&machine.root()).unwrap()), [SWAPPINESS]);

    fs::remove_dir(machine.path(SWAPPINESS)).unwrap();
    assert_eq!(revert(&machine.set(SWAPPINESS, 1).root()).unwrap().len(), 1);
    assert_eq!(machine.get(SWAPPINESS), "60");
}

#[test]
fn nothing_changes_unless_the_old_values_can_be_kept() {
    for (file, content, complaint) in [
        ("run", "not a directory", "cannot keep the old values"),
        (RECORD, "{", "cannot be understood"),
        (RECORD, r#"{"version": 2, "changes": []}"#, "of version 2"),
    ] {
        let machine = Machine::small_vm();
        let before = machine.set(file, content).values();
        let error = apply(&machine.root(), plan(&machine, "")).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(machine.values(), before);
    }
}

#[test]
fn only_the_kernels_files_under_the_root_are_written() {
    let (machine, neighbour) = (Machine::small_vm(), Machine::small_vm());
    fs::remove_file(machine.path(SWAPPINESS)).unwrap();
    std::os::unix::fs::symlink(neighbour.path(SWAPPINESS), machine.path(SWAPPINESS)).unwrap();
    assert_eq!(failures(&apply(&machine.root(), plan(&machine, "")).unwrap()), [SWAPPINESS]);
    assert_eq!(neighbour.get(SWAPPINESS), "60");

    machine
        .set("notes", "mine")
        .set(RECORD, r#"{"version": 1, "changes": [{"file": "/sys/../notes", "from": "", "to": ""}]}"#);
    assert_eq!(failures(&revert(&machine.root()).unwrap()), ["sys/../notes"]);
    assert_eq!(machine.get("notes"), "mine");
}
