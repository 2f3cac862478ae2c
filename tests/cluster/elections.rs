//! Who leads after a failure, and where replicas are put.

use std::fs::File;

use shardlog_harness::{Batch, Cluster, Topic, wait_until};

use crate::common::{SHORT_LEASE, kill_all, let_the_controller_act, wait_until_no_lease_is_left};

#[track_caller]
fn assert_stays_leaderless(cluster: &Cluster) {
    cluster.wait_for_partition("events", 0, "no leader", |placement| placement.leader.is_none());
    let_the_controller_act(cluster);
    assert_eq!(cluster.placement("events", 0).leader, None);
}

/// Broker 2 is down with `a` and `b`. Broker 3 is up, and has only `a`.
fn only_a_laggard_is_up() -> (Cluster, Topic) {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    cluster.append(&topic, 0, &Batch::of(["b"]));
    cluster[2].kill();
    cluster[3].launch();
    assert_stays_leaderless(&cluster);
    (cluster, topic)
}

#[test]
fn a_partition_waits_for_its_isr_rather_than_lose_a_record() {
    let (mut cluster, topic) = only_a_laggard_is_up();
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn allowing_unclean_elections_brings_a_partition_back_without_its_tail() {
    let (mut cluster, topic) = only_a_laggard_is_up();
    cluster.configure_topic("events", &[("unclean.leader.election.enable", "true")]);
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["c"])), 1);
    wait_until("the warning", || {
        cluster[1].output().lines().any(|line| line.contains("UNCLEAN ELECTION") && line.contains("events"))
    });
    assert_eq!(cluster[1].metrics().sum("shardlog_controller_unclean_elections_total", &[]), 1.0);
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a", "c"]);
}

const WRITTEN: [&str; 4] = ["a", "b", "c", "d"];

/// All three had [`WRITTEN`] acknowledged, and died. Each one's disk has kept as many bytes of it as `kept` says,
/// in units of a batch.
fn power_cut(kept: [f64; 3]) -> (Cluster, Topic) {
    let mut cluster =
        Cluster::start_with(&[SHORT_LEASE, ("log.flush.offset.checkpoint.interval.ms", "3600000")]);
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &[("min.insync.replicas", "2")]);
    WRITTEN.into_iter().for_each(|value| _ = cluster.append(&topic, 0, &Batch::of([value])));
    cluster.wait_until_identical("events");
    kill_all(&mut cluster);
    for (id, batches) in (1..).zip(kept) {
        let segment = File::options().write(true).open(&cluster[id].partition_files("events", 0, "log")[0]);
        segment.unwrap().set_len((batches * Batch::of(["a"]).encode().len() as f64) as u64).unwrap();
    }
    (cluster, topic)
}

#[test]
fn after_a_power_cut_the_longest_log_leads_once_all_are_back() {
    let (mut cluster, topic) = power_cut([1.5, 3.0, 4.0]);
    wait_until_no_lease_is_left(&cluster);
    cluster[1].launch();
    cluster[2].launch();
    assert_stays_leaderless(&cluster);
    cluster[3].launch();
    assert_eq!(cluster.leader("events", 0), 3);
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), WRITTEN);
}

#[test]
fn a_short_log_does_not_win_by_being_the_last_whose_lease_runs_out() {
    let (mut cluster, topic) = power_cut([4.0, 4.0, 0.5]);
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), WRITTEN);
}

#[test]
fn an_unclean_election_after_a_power_cut_need_not_wait_for_all() {
    let (mut cluster, topic) = power_cut([1.5, 3.0, 4.0]);
    wait_until_no_lease_is_left(&cluster);
    cluster[1].launch();
    cluster[2].launch();
    assert_stays_leaderless(&cluster);
    cluster.configure_topic("events", &[("unclean.leader.election.enable", "true")]);
    assert_eq!(cluster.leader("events", 0), 2, "it has the longer log");
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), WRITTEN[..3]);
}

#[test]
fn a_leader_that_stopped_cleanly_and_lost_a_log_fetches_it_again() {
    let mut cluster = Cluster::start_with(&[("controlled.shutdown.enable", "false")]);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    cluster.wait_for_isr("events", 0, &[2]);
    cluster[2].stop();
    std::fs::remove_dir_all(cluster[2].partition_dir("events", 0)).unwrap();
    cluster[2].launch();
    assert_stays_leaderless(&cluster);
    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a"]);
}

#[test]
fn a_damaged_log_does_not_lead_and_is_set_aside_and_copied_again() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    cluster[2].stop();
    let segment = File::options().write(true).open(&cluster[2].partition_files("events", 0, "log")[0]);
    segment.unwrap().set_len(10).unwrap();
    cluster.heal();
    assert_eq!(cluster.leader("events", 0), 3);
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a"]);

    let log = cluster[2].partition_dir("events", 0);
    let mut beside = std::fs::read_dir(log.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let kept = beside.find(|dir| dir.to_string_lossy().ends_with("-stray")).expect("the damaged log is kept");
    assert_eq!(kept.join("00000000000000000000.log").metadata().unwrap().len(), 10);
}

#[test]
fn a_preferred_leader_gets_its_partition_back() {
    let mut cluster = Cluster::start_with(&[("leader.imbalance.check.interval.seconds", "1")]);
    let topic = cluster.create_assigned("events", &[&[2, 3, 1]], &[]);
    cluster[2].kill();
    assert_eq!(cluster.leader("events", 0), 3);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster.heal();
    let back = cluster.wait_for_partition("events", 0, "broker 2 to lead", |now| now.leader == Some(2));
    assert_eq!(back.leader_epoch, 2);
    assert_eq!(cluster.read_values(&topic, 0), ["a"]);
}

#[test]
fn replicas_and_leaders_are_spread_evenly_and_over_racks() {
    let mut cluster = Cluster::stopped(4, &[("shard.count", "1")]);
    let rack = |id| if id <= 2 { "east" } else { "west" };
    cluster.ids().into_iter().for_each(|id| _ = cluster[id].set("broker.rack", rack(id)));
    cluster.launch();
    cluster.create_topic("events", 8, 2, &[]);
    let all = cluster.wait_until_in_sync("events");
    assert!(all.iter().all(|one| rack(one.replicas[0]) != rack(one.replicas[1])), "{all:?}");
    for id in cluster.ids() {
        let led = all.iter().filter(|one| one.leader == Some(id)).count();
        let held = all.iter().filter(|one| one.replicas.contains(&id)).count();
        assert_eq!((led, held), (2, 4), "broker {id} in {all:?}");
    }
}
