//! What brokers do when etcd is away, behind, compacted, shared, emptied or restored.

use std::collections::HashSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use shardlog_harness::ResponseError::{RequestTimedOut, UnknownTopicOrPartition};
use shardlog_harness::request::{self, creatable_topic, create_topics};
use shardlog_harness::{Batch, Cluster, Etcd, error, run, wait_for_eq, wait_until};

use crate::membership::{assert_refused, launched, metric};

fn wait_until_missed(cluster: &Cluster, id: i32) {
    wait_for_eq("store_reachable", || metric(&cluster[id], "store_reachable"), 0.0);
}

#[test]
fn while_etcd_hangs_changes_fail_retriably_and_new_producers_start() {
    let mut cluster = launched(2, &[]);
    let mut ids: HashSet<_> = [1, 2].map(|id| cluster[id].connect().producer_id()).into();
    cluster.etcd.members[0].freeze();
    let mut connections = [1, 2].map(|id| cluster[id].connect());
    let pending =
        connections.each_mut().map(|it| it.send(&create_topics(vec![creatable_topic("t", 1, &[])])));
    for (connection, pending) in connections.iter_mut().zip(pending) {
        assert_eq!(error(connection.receive(pending).topics[0].error_code), Some(RequestTimedOut));
        let described = connection.call(&request::metadata(&["auto"]));
        assert_eq!(error(described.topics[0].error_code), Some(UnknownTopicOrPartition));
        assert!((0..500).all(|_| ids.insert(connection.producer_id())));
    }
    assert_eq!(cluster[2].http_get("/health/ready").status, 200);

    cluster.etcd.members[0].thaw();
    wait_for_eq("store_reachable", || metric(&cluster[2], "store_reachable"), 1.0);
    cluster.create_topic("later", 1, 2, &[]);
}

#[test]
fn a_dead_or_hung_endpoint_is_passed_over() {
    let (nobody, etcd) = (Etcd::stopped(1), Etcd::start_members(3));
    let follower = (etcd.leader() + 1) % 3;
    let members = [0, 1, 2].map(|after| etcd.members[(follower + after) % 3].address());
    let mut cluster = Cluster::stopped_on(etcd, 1, &[("broker.session.timeout.ms", "5000")]);
    cluster[1].set("etcd.endpoints", format!("{},{}", nobody.endpoints(), members.join(","))).launch();

    cluster.etcd.members[follower].freeze();
    let frozen_at = std::time::Instant::now();
    let mut count = 0;
    // For longer than a lease.
    wait_until("changes to go on", || {
        count += 1;
        let reply =
            cluster[1].connect().call(&create_topics(vec![creatable_topic(&format!("t{count}"), 1, &[])]));
        std::thread::sleep(std::time::Duration::from_millis(200));
        reply.topics[0].error_code == 0 && frozen_at.elapsed().as_secs() > 6
    });
    assert_eq!(metric(&cluster[1], "leases_lost_total"), 0.0);
}

#[test]
fn a_broker_whose_watch_was_compacted_away_reads_all_pages_afresh() {
    let mut cluster = Cluster::stopped(2, &[]);
    cluster.route_through_relay(2);
    cluster.launch();
    let old = cluster.create_assigned("old", &[&[1, 2]], &[]);
    cluster.append(&old, 0, &Batch::of(["a"]));
    cluster.cut_from_etcd(2);
    wait_until_missed(&cluster, 2);

    cluster[1].connect().delete_topic("old");
    cluster.create_assigned("new", &[&[1]], &[]);
    // Keys of some later version, which fill the first page.
    for batch in 0..80 {
        let put = |n| json!({ "request_put": { "key": BASE64_STANDARD.encode(format!("/shardlog/a/{batch}/{n}")) } });
        cluster.etcd.call("kv/txn", &json!({ "success": Vec::from_iter((0..128).map(put)) }));
    }
    cluster.etcd.compact();
    cluster.heal();
    assert_eq!(cluster.leader("new", 0), 1);
    wait_until("the deletion to be confirmed", || {
        !cluster.etcd.contents().keys().any(|key| key.contains("deletions"))
    });
    assert!(!cluster[2].partition_dir("old", 0).exists());
}

#[test]
fn etcds_history_is_dropped_unless_others_use_it() {
    let cluster = launched(1, &[("etcd.compaction.interval.ms", "100")]);
    let is_kept = |revision: i64| cluster.etcd.has_revision(revision);
    let before = cluster.etcd.revision();
    cluster.create_topic("a", 1, 1, &[]);
    wait_until("a compaction", || !is_kept(before));

    cluster.etcd.put("/theirs", "1");
    let theirs = cluster.etcd.revision();
    cluster.create_topic("b", 1, 1, &[]);
    wait_until("a warning", || cluster[1].output().contains("--auto-compaction-retention"));
    assert!(is_kept(theirs));
}

#[test]
fn an_emptied_prefix_stops_the_broker_and_costs_no_log() {
    let mut cluster = launched(1, &[]);
    let topic = cluster.create_topic("t", 1, 1, &[]);
    cluster.append(&topic, 0, &Batch::of(["kept"]));
    let log = cluster[1].log_bytes("t", 0);

    let [key, range_end] = ["/shardlog/", "/shardlog0"].map(|key| BASE64_STANDARD.encode(key));
    cluster.etcd.call("kv/deleterange", &json!({ "key": key, "range_end": range_end }));
    let finished = cluster[1].wait_for_exit();
    assert!(
        finished.status.code() == Some(1) && finished.stderr.contains("etcd has been emptied"),
        "{finished:?}"
    );
    assert_refused(&cluster[1], &["which etcd does not have"]);
    assert_eq!((cluster[1].log_bytes("t", 0), cluster.etcd.contents().len()), (log, 0));
}

#[test]
fn an_older_etcd_is_refused_until_the_operator_accepts_it() {
    let mut cluster = launched(1, &[]);
    let old = cluster.create_topic("old", 1, 1, &[]);
    cluster.append(&old, 0, &Batch::of(["kept"]));
    let (data, backup) = (cluster.etcd.members[0].data_dir(), cluster[1].dir().join("backup"));
    cluster.etcd.kill();
    run(Command::new("cp").arg("-a").args([&data, &backup]), "").success();
    cluster.etcd.launch();
    cluster.create_topic("new", 1, 1, &[]);

    cluster.etcd.wipe();
    run(Command::new("cp").arg("-a").args([&backup, &data]), "").success();
    cluster.etcd.launch();
    assert!(cluster[1].wait_for_exit().stderr.contains("restored to an older state"));
    // Other users' writes must not hide it.
    (0..20).for_each(|_| cluster.etcd.put("/theirs", ""));
    assert_refused(&cluster[1], &["is newer than etcd", "shardlog cluster adopt"]);
    assert!(cluster[1].partition_dir("new", 0).exists());

    std::fs::remove_file(cluster[1].data_dir().join("shardlog.seen")).unwrap();
    cluster.launch();
    assert_eq!(cluster.read_values(&old, 0), ["kept"]);
}
