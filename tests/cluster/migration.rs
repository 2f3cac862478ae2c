//! `shardlog cluster migrate`: a single node becomes a cluster's first broker.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use shardlog_harness::request::Topic;
use shardlog_harness::{Batch, Cluster, Finished, run, shardlog};

use crate::membership::assert_refused;

/// Broker 1 has run alone, and is now stopped and pointed at etcd. With its topic and a producer id that it gave out.
fn single_node() -> (Cluster, Topic, i64) {
    let mut cluster = Cluster::stopped(1, &[]);
    cluster[1].unset("etcd.endpoints").launch();
    // More than one transaction's worth.
    let topic = cluster.create_topic("t", 150, 1, &[("retention.ms", "-1")]);
    cluster.append(&topic, 149, &Batch::of(["kept"]));
    cluster.commit("group", "t", 149, 1);
    let producer = cluster[1].connect().producer_id();
    cluster[1].stop();
    let endpoints = cluster.etcd.endpoints();
    cluster[1].set("etcd.endpoints", endpoints);
    (cluster, topic, producer)
}

pub fn migrate(cluster: &Cluster) -> Finished {
    run(shardlog().args(["cluster", "migrate"]).args(cluster[1].command().get_args().skip(1)), "")
}

#[track_caller]
fn assert_fails(cluster: &Cluster, complaint: &str) {
    let finished = migrate(cluster);
    assert!(finished.status.code() == Some(1) && finished.stderr.contains(complaint), "{finished:?}");
}

#[test]
fn topics_records_offsets_and_producer_ids_are_kept_and_brokers_can_join() {
    let (mut cluster, topic, producer) = single_node();
    assert_refused(&cluster[1], &["is a single node's", "shardlog cluster migrate"]);
    for _ in 0..2 {
        migrate(&cluster).success();
    }
    cluster.add_broker();
    cluster.launch();
    assert_fails(&cluster, "locked");
    assert_eq!(cluster.read_values(&topic, 149), ["kept"]);
    assert_eq!(cluster.committed("group", "t", 149), 1);
    assert!([1, 2].iter().all(|&id| cluster[id].connect().producer_id() > producer));
    cluster.reassign("t", 149, &[2]);
    cluster.wait_for_isr("t", 149, &[2]);
    assert_eq!(cluster.read_values(&topic, 149), ["kept"]);
}

#[test]
fn a_prefix_in_use_or_an_absent_etcd_leaves_the_node_as_it_was() {
    let (mut cluster, topic, _) = single_node();
    cluster.etcd.put("/shardlog/something", "");
    assert_fails(&cluster, "already has keys under /shardlog");
    assert_eq!(cluster.etcd.contents().len(), 1);
    cluster.etcd.kill();
    assert_fails(&cluster, "etcd cannot be reached");
    cluster[1].unset("etcd.endpoints");
    assert_fails(&cluster, "set etcd.endpoints");
    cluster[1].launch();
    assert_eq!(cluster.read_values(&topic, 149), ["kept"]);
}

#[test]
fn a_move_that_was_cut_short_lets_no_broker_start_until_it_is_run_again() {
    let (mut cluster, topic, _) = single_node();
    migrate(&cluster).success();
    // Back to just before the last transaction.
    let (dir, id) = (cluster[1].data_dir(), cluster.etcd.contents()["/shardlog/v1/cluster"].clone());
    cluster.etcd.call("kv/deleterange", &json!({ "key": BASE64_STANDARD.encode("/shardlog/v1/cluster") }));
    cluster.etcd.put("/shardlog/migration", &String::from_utf8(id).unwrap());
    fs::rename(dir.join("metadata.redb.migrated"), dir.join("metadata.redb")).unwrap();
    let identity = fs::read_to_string(dir.join("shardlog.properties")).unwrap();
    fs::write(dir.join("shardlog.properties"), identity.replace("=etcd", "=migrating")).unwrap();

    let (other, endpoints) = (cluster.add_broker(), cluster.etcd.endpoints());
    let complaint = ["half moved", "shardlog cluster migrate"];
    assert_refused(&cluster[other], &complaint);
    assert_refused(cluster[1].unset("etcd.endpoints"), &complaint);
    assert_refused(cluster[1].set("etcd.endpoints", endpoints), &complaint);
    migrate(&cluster).success();
    cluster.launch();
    assert_eq!(cluster.read_values(&topic, 149), ["kept"]);
}
