//! What a sweep tries, and where its load runs.

use shardlog_shards::topology::Topology;
use shardlog_tuning::sweep::{Candidate, Goal, Space};
use shardlog_tuning::{CpuChoice, cpu_list};

use crate::machine::Machine;

fn candidates(machine: &Machine, cpus: usize, space: &Space) -> Result<Vec<Candidate>, String> {
    let all = space.candidates(Goal::Throughput, &Topology::read(&machine.root()), &Vec::from_iter(0..cpus));
    all.map_err(|error| error.to_string())
}

fn layouts(machine: &Machine, cpus: usize, space: Space) -> Vec<String> {
    let all = candidates(machine, cpus, &Space { spins_us: vec![0], batch_bytes: vec![0], ..space }).unwrap();
    let describe = |it: &Candidate| {
        format!("{} on {}, load {}", it.shards, cpu_list::format(&it.cpus), cpu_list::format(&it.load_cpus))
    };
    all.iter().map(describe).collect()
}

#[test]
fn the_load_has_cores_of_its_own_where_there_are_any() {
    let expected = ["3 on 8-10", "6 on 8-13", "11 on 8-15,1-3", "24 on 8-15,0-3,16-19,24-31"];
    assert_eq!(
        layouts(&Machine::two_sockets(), 32, Space::default()),
        expected.map(|it| format!("{it}, load 4-7,20-23"))
    );
    assert_eq!(layouts(&Machine::small_vm(), 2, Space::default()), ["1 on 0, load 1"]);
    assert_eq!(layouts(&Machine::with_cpus(1, 1, 1), 1, Space::default()), ["1 on 0, load 0"]);

    let both = Space {
        cpu_sets: vec![CpuChoice::List(vec![0, 1])],
        shard_counts: vec![1, 3, 1],
        ..Space::default()
    };
    assert_eq!(layouts(&Machine::small_vm(), 2, both), ["1 on 0, load 1", "3 on 0-1, load 0-1"]);
    assert_eq!(
        layouts(&Machine::small_vm(), 2, Space { load_cpus: vec![0], ..Space::default() }),
        ["1 on 1, load 0"]
    );
}

#[test]
fn every_combination_is_tried_once_and_too_many_are_refused() {
    let mut space = Space { shard_counts: vec![1, 2], spins_us: vec![0, 5, 9], ..Space::default() };
    let all = candidates(&Machine::small_vm(), 2, &space).unwrap();
    assert_eq!(std::collections::BTreeSet::from_iter(all.iter().map(Candidate::to_string)).len(), 12);
    assert_eq!(all.len(), 12);
    space.spins_us = (0..300).collect();
    assert!(candidates(&Machine::small_vm(), 2, &space).unwrap_err().contains("1200 combinations"));
}
