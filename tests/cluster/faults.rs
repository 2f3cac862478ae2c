//! Each fault in turn, under real clients: nothing acknowledged is lost, repeated or reordered.

use shardlog_harness::drivers::Client;
use shardlog_harness::{Cluster, Etcd};

use crate::common::{LEASE, SHORT_LEASE, kill_all};
use crate::ledger::{GROUP, Ledger, PARTITIONS, TOPIC};

fn under_load(settings: &[(&str, &str)]) -> (Cluster, Ledger) {
    let cluster = Cluster::start_with(settings);
    let ledger = Ledger::open(&cluster, Client::Librdkafka);
    (cluster, ledger)
}

/// A broker that leads part of the ledger, and is not the controller.
fn a_leader(cluster: &Cluster) -> i32 {
    let controller = cluster.controller();
    let mut leaders = (0..PARTITIONS).map(|partition| cluster.leader(TOPIC, partition));
    leaders.find(|leader| *leader != controller).expect("the controller does not lead everything")
}

#[test]
fn a_leader_is_killed() {
    let (mut cluster, mut ledger) = under_load(&[]);
    let leader = a_leader(&cluster);
    cluster[leader].kill();
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn the_controller_is_killed_and_then_its_successor() {
    let (mut cluster, mut ledger) = under_load(&[]);
    for round in 0..2 {
        let controller = cluster.controller();
        cluster[controller].kill();
        ledger.flows(&cluster);
        cluster.create_topic(&format!("later-{round}"), 1, 2, &[]);
        cluster.heal();
        cluster.wait_until_in_sync(TOPIC);
    }
    ledger.audit(&mut cluster);
}

#[test]
fn each_broker_is_killed_in_turn_under_java_clients() {
    let mut cluster = Cluster::start();
    let mut ledger = Ledger::open(&cluster, Client::Java);
    for id in cluster.ids() {
        cluster[id].kill();
        ledger.flows(&cluster);
        cluster.heal();
        cluster.wait_until_in_sync(TOPIC);
    }
    ledger.audit(&mut cluster);
}

#[test]
fn a_leader_is_frozen() {
    let (mut cluster, mut ledger) = under_load(&[SHORT_LEASE]);
    let leader = a_leader(&cluster);
    cluster[leader].freeze();
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn the_controller_is_frozen() {
    let (mut cluster, mut ledger) = under_load(&[SHORT_LEASE]);
    let controller = cluster.controller();
    cluster[controller].freeze();
    ledger.flows(&cluster);
    cluster.create_topic("later", 1, 2, &[]);
    ledger.audit(&mut cluster);
}

#[test]
fn the_brokers_restart_in_turn() {
    let (mut cluster, mut ledger) = under_load(&[]);
    for id in cluster.ids() {
        cluster[id].stop();
        ledger.flows(&cluster);
        cluster.heal();
        cluster.wait_until_in_sync(TOPIC);
    }
    ledger.audit(&mut cluster);
}

#[test]
fn etcd_is_away_for_longer_than_a_lease() {
    let (mut cluster, mut ledger) = under_load(&[SHORT_LEASE]);
    let before = cluster.placements(TOPIC);
    cluster.etcd.kill();
    std::thread::sleep(LEASE * 2);
    ledger.flows(&cluster);

    cluster.etcd.launch();
    cluster.create_topic("later", 1, 3, &[]);
    assert_eq!(cluster.placements(TOPIC), before, "no leader has changed");
    ledger.audit(&mut cluster);
}

#[test]
fn a_leader_is_killed_while_etcd_is_away() {
    let (mut cluster, mut ledger) = under_load(&[SHORT_LEASE]);
    let leader = a_leader(&cluster);
    cluster.etcd.kill();
    cluster[leader].kill();
    cluster.etcd.launch();
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn the_leader_of_three_etcd_members_is_killed_and_then_a_broker() {
    let mut cluster = Cluster::stopped_on(Etcd::start_members(3), 3, &[]);
    cluster.launch();
    let mut ledger = Ledger::open(&cluster, Client::Librdkafka);
    let (member, broker) = (cluster.etcd.leader(), a_leader(&cluster));
    cluster.etcd.members[member].kill();
    cluster[broker].kill();
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn the_controller_alone_is_cut_off_from_etcd() {
    let mut cluster = Cluster::stopped(3, &[SHORT_LEASE]);
    cluster.route_through_relay(1);
    cluster.launch();
    let mut ledger = Ledger::open(&cluster, Client::Librdkafka);
    cluster.cut_from_etcd(1);
    cluster.wait_for_topic(TOPIC, "broker 1 to leave the ISRs", |all| all.iter().all(|p| p.isr == [2, 3]));
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn one_shard_hangs_while_its_process_lives() {
    let (mut cluster, mut ledger) = under_load(&[SHORT_LEASE]);
    let hung = cluster[2].process().hang_thread("shard-1");
    cluster.overlook(2);
    cluster.wait_for_topic(TOPIC, "broker 2 to leave the ISRs", |all| all.iter().all(|p| p.isr == [1, 3]));
    ledger.flows(&cluster);
    drop(hung);
    ledger.audit(&mut cluster);
}

#[test]
fn the_coordinator_comes_back_with_an_empty_disk() {
    let (mut cluster, mut ledger) = under_load(&[]);
    let coordinator = cluster.coordinator(GROUP);
    cluster[coordinator].kill();
    cluster[coordinator].wipe();
    cluster.heal();
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn all_brokers_are_killed() {
    let (mut cluster, ledger) = under_load(&[]);
    kill_all(&mut cluster);
    ledger.audit(&mut cluster);
}

#[test]
fn all_brokers_are_killed_and_one_loses_its_disk() {
    let mut cluster = Cluster::start_with(&[SHORT_LEASE]);
    // Here librdkafka 2.16's consumer falls silent now and then, and misses even its own session timeout.
    let ledger = Ledger::open(&cluster, Client::Java);
    kill_all(&mut cluster);
    cluster[3].wipe();
    ledger.audit(&mut cluster);
}

#[test]
fn every_partition_moves_from_one_broker_to_a_new_one() {
    let (mut cluster, mut ledger) = under_load(&[]);
    let new = cluster.add_broker();
    cluster.launch();
    let mut targets = Vec::new();
    for (partition, placement) in (0..).zip(cluster.placements(TOPIC)) {
        let target: Vec<_> = placement.replicas.iter().map(|&id| if id == 2 { new } else { id }).collect();
        cluster.reassign(TOPIC, partition, &target);
        targets.push(target);
    }
    cluster.wait_for_topic(TOPIC, "the new replicas", |all| all.iter().map(|p| &p.replicas).eq(&targets));
    ledger.flows(&cluster);
    ledger.audit(&mut cluster);
}
