//! Who may join a cluster, and how a broker gets back in.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;
use shardlog_harness::{Batch, Broker, Cluster, Etcd, run, wait_for_eq, wait_until};
use shardlog_kafka::Port;

/// Requires the start to fail, with a last line that holds all of `parts`.
#[track_caller]
pub fn assert_refused(broker: &Broker, parts: &[&str]) {
    let finished = run(&broker.command(), "");
    let last = finished.stderr.lines().last().unwrap_or_default();
    assert!(
        finished.status.code() == Some(1) && parts.iter().all(|part| last.contains(part)),
        "{finished:?}"
    );
}

pub fn metric(broker: &Broker, name: &str) -> f64 {
    broker.metrics().sum(&format!("shardlog_{name}"), &[])
}

pub fn launched(size: usize, settings: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::stopped(size, settings);
    cluster.launch();
    cluster
}

#[test]
fn brokers_that_start_at_once_found_one_cluster_with_one_controller() {
    let mut cluster = Cluster::stopped(3, &[]);
    cluster.ids().into_iter().for_each(|id| cluster[id].spawn());
    cluster.ids().into_iter().for_each(|id| cluster[id].wait_until_ready());
    let sum = |name| cluster.ids().into_iter().map(|id| metric(&cluster[id], name)).sum::<f64>();
    wait_for_eq("the metrics", || ["brokers", "registered", "controller"].map(sum), [9.0, 3.0, 1.0]);
}

#[test]
fn a_broker_waits_for_etcd_and_names_it_and_can_be_stopped_meanwhile() {
    let mut cluster = Cluster::stopped_on(Etcd::stopped(1), 2, &[]);
    let complaint =
        format!("etcd cannot be reached at http://{} (Connection refused", cluster.etcd.endpoints());
    for id in [1, 2] {
        cluster[id].spawn();
        wait_until("a warning", || cluster[id].output().contains(&complaint));
    }
    assert_eq!(["/health/live", "/health/ready"].map(|path| cluster[1].http_get(path).status), [200, 503]);
    cluster[2].stop();

    cluster.etcd.launch();
    cluster[1].wait_until_ready();
    assert_eq!(cluster.brokers_known_to(1), [1]);
}

#[test]
fn a_second_broker_with_an_id_is_refused_even_on_a_copy_of_the_disk() {
    let cluster = launched(1, &[]);
    let mut twin = Broker::stopped();
    twin.set("etcd.endpoints", cluster.etcd.endpoints());
    let complaint = ["broker 1 is already running at", &cluster[1].address(), "node.id"];
    assert_refused(&twin, &complaint);
    assert!(!twin.data_dir().join("shardlog.properties").exists());

    run(Command::new("cp").arg("-rT").args([cluster[1].data_dir(), twin.data_dir()]), "").success();
    assert_refused(&twin, &complaint);
    assert_eq!(metric(&cluster[1], "leases_lost_total"), 0.0);
}

#[test]
fn a_killed_broker_is_back_without_waiting_for_its_lease() {
    let mut cluster = launched(1, &[("broker.session.timeout.ms", "3600000")]);
    let topic = cluster.create_topic("t", 1, 1, &[]);
    cluster.append(&topic, 0, &Batch::of(["kept"]));
    cluster[1].kill_and_restart();
    assert_eq!(cluster.read_values(&topic, 0), ["kept"]);
}

#[test]
fn a_broker_on_another_disk_waits_until_the_old_lease_has_run_out() {
    let mut cluster = launched(1, &[("broker.session.timeout.ms", "5000")]);
    cluster[1].kill();
    let new_disk = cluster[1].dir().join("new");
    cluster[1].set("log.dirs", new_disk.display()).launch();
    assert!(cluster[1].output().contains("waiting for its lease to end"));
}

#[test]
fn a_lease_that_an_election_in_etcd_prolongs_is_not_taken_for_a_running_broker() {
    let mut cluster = launched(1, &[("broker.session.timeout.ms", "10000")]);
    cluster[1].kill();
    let new_disk = cluster[1].dir().join("new");
    cluster[1].set("log.dirs", new_disk.display()).spawn();
    let lease = cluster.etcd.call("lease/leases", &json!({}))["leases"][0].clone();
    let left =
        || cluster.etcd.call("lease/timetolive", &lease)["TTL"].as_str().map_or(0, |it| it.parse().unwrap());
    wait_until("the lease to be nearly over", || left() <= 2);
    cluster.etcd.kill();
    cluster.etcd.launch();
    cluster[1].wait_until_ready();
    assert_eq!(cluster.brokers_known_to(1), [1]);
}

#[test]
fn a_second_broker_with_an_id_is_refused_though_it_cannot_reach_the_first() {
    let mut cluster = Cluster::stopped(1, &[("broker.session.timeout.ms", "5000")]);
    let nowhere = Port::reserve().unwrap();
    cluster[1].set("advertised.listeners", format!("PLAINTEXT://{nowhere}")).launch();
    let mut twin = Broker::stopped();
    assert_refused(twin.set("etcd.endpoints", cluster.etcd.endpoints()), &["broker 1 is already running at"]);
}

#[test]
fn a_directory_is_refused_by_any_cluster_but_its_own() {
    let mut cluster = launched(1, &[]);
    cluster[1].stop();
    assert_refused(cluster[1].set("etcd.prefix", "/other"), &["which etcd does not have", "etcd.prefix"]);

    let other = cluster.add_broker();
    cluster[other].set("etcd.prefix", "/other").launch();
    assert_refused(&cluster[1], &["belongs to cluster", "but the metadata store is of cluster"]);
    assert_refused(cluster[1].unset("etcd.endpoints"), &["metadata is in etcd", "set etcd.endpoints"]);
}

#[test]
fn a_broker_that_was_evicted_alive_comes_back_and_is_then_left_alone() {
    let mut cluster = Cluster::stopped(2, &[]);
    cluster[1].launch();
    // A firewall in front of broker 2, which lets a connection through and then refuses all.
    let port = Port::reserve().unwrap();
    let firewall = TcpListener::bind(port.to_string()).unwrap();
    cluster[2].set("advertised.listeners", format!("PLAINTEXT://{port}")).launch();
    drop((firewall.accept().unwrap(), firewall));
    let standing = || ["leases_lost_total", "registered"].map(|name| metric(&cluster[2], name));
    wait_for_eq("broker 2's standing", standing, [1.0, 1.0]);

    let firewall = TcpListener::bind(port.to_string()).unwrap();
    firewall.set_nonblocking(true).unwrap();
    wait_for_eq("the brokers", || cluster.brokers_known_to(1), [1, 2]);
    cluster[1].connect().create_topic("t", 1, &[]);
    assert_eq!(firewall.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "it is being watched");
}

#[test]
fn a_broker_stops_cleanly_while_etcd_is_away() {
    let mut cluster = launched(2, &[]);
    cluster.etcd.members[0].freeze();
    cluster[2].stop();
    assert!(cluster[2].output().contains("without handing partitions over"));
    assert!(cluster[2].data_dir().join("shardlog.stopped").exists());
}
