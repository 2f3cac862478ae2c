//! Health checks and metrics.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use shardlog_harness::{Batch, Broker, PATIENCE};

#[test]
fn health_checks_answer_and_other_paths_do_not() {
    let broker = Broker::start();
    let statuses = ["/health/live", "/health/ready", "/", "/../data/shardlog.properties"]
        .map(|path| broker.http_get(path).status);
    assert_eq!(statuses, [200, 200, 200, 404]);
}

#[test]
fn metrics_are_prometheus_text_and_follow_the_topics() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for name in ["kept", "gone"] {
        connection.create_topic(name, 3, &[]);
    }
    connection.delete_topic("gone");

    let metrics = broker.metrics();
    assert_eq!(
        ["shardlog_ready", "shardlog_topics", "shardlog_partitions"].map(|name| metrics.sum(name, &[])),
        [1.0, 1.0, 3.0]
    );
    assert!(metrics.sum("process_resident_memory_bytes", &[]) > 1e6);
    assert!(metrics.sum("process_open_fds", &[]) < metrics.sum("process_max_fds", &[]));

    let reply = broker.http_get("/metrics");
    assert!(reply.head.contains("text/plain; version=0.0.4"), "{}", reply.head);
    let mut seen = HashSet::new();
    for sample in reply.body.lines().filter(|line| !line.starts_with('#')) {
        assert!(seen.insert(sample.rsplit_once(' ').unwrap().0), "{sample} appears twice");
    }
}

#[test]
fn each_shard_reports_its_partitions_and_records() {
    let broker = Broker::start();
    let (mut connection, shards) = (broker.connect(), broker.shard_count() as i32);
    let topic = connection.create_topic("t", 2 * shards, &[]);
    for partition in 0..2 * shards {
        connection.append(&topic, partition, &Batch::of(["a", "b", "c"]));
    }
    let metrics = broker.metrics();
    for shard in (0..shards).map(|shard| shard.to_string()) {
        let of_shard = |name| metrics.sum(name, &[("shard", &shard)]);
        assert_eq!(
            ["shardlog_shard_partitions", "shardlog_shard_appended_records_total"].map(of_shard),
            [2.0, 6.0]
        );
    }
}

#[test]
fn garbage_and_endless_requests_are_cut_off() {
    let broker = Broker::start();
    for request in [vec![0xfe; 5000], [&b"GET /"[..], &[b'a'; 1 << 20]].concat()] {
        let mut stream = TcpStream::connect(broker.http_address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The broker may hang up first, and with a reset.
        _ = stream.write_all(&request);
        let mut reply = Vec::new();
        let end = stream.read_to_end(&mut reply).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
        assert!(reply.is_empty() || reply.starts_with(b"HTTP/1.1 4"));
    }
    assert_eq!(broker.http_get("/health/ready").status, 200);
}

#[test]
fn idle_connections_neither_pile_up_nor_lock_out_a_health_check() {
    let broker = Broker::start();
    let descriptors = || broker.metrics().sum("process_open_fds", &[]);
    let before = descriptors();
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(broker.http_address()).unwrap()).collect();
    assert_eq!(broker.http_get("/health/ready").status, 200);
    assert!(descriptors() < before + 50.0);
}
