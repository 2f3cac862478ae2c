//! Kernels that refuse io_uring, or lack its newer flags, or have them.

use shardlog_harness::{Batch, Broker, request, wait_until};

const KERNEL: &str = include_str!("kernels.c");

#[test]
fn without_io_uring_the_start_fails_and_names_the_remedy() {
    let finished = Broker::stopped().spawn_preloaded(KERNEL).wait();
    assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
    let parts = ["io_uring is not available", "Operation not permitted", "kernel.io_uring_disabled=0"];
    assert!(parts.iter().all(|part| finished.stderr.contains(part)), "{finished:?}");
}

#[test]
fn with_only_the_oldest_flags_records_are_synced_and_served() {
    let mut broker = Broker::stopped();
    let mut process = broker.set("shard.count", 2).launch_preloaded(&format!("#define OLD_KERNEL\n{KERNEL}"));
    assert!(broker.dir().join("refused").exists());

    let (mut connection, batch) = (broker.connect(), Batch::of([vec![7; 64 << 10]]));
    let topic = connection.create_topic("events", 2, &[("flush.messages", "1")]);
    for offset in 0..10 {
        assert_eq!([0, 1].map(|partition| connection.append(&topic, partition, &batch)), [offset; 2]);
    }
    let reply = connection.call(&request::fetch(&topic, [(0, 9), (1, 9)]));
    let sizes = reply.responses[0].partitions.iter().map(|data| data.records.as_ref().unwrap().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [batch.encode().len(); 2]);
    process.terminate().success();
}

#[test]
fn a_shard_at_rest_does_not_count_as_waiting_for_a_disk() {
    let broker = Broker::stopped();
    let mut process = broker.launch_preloaded(&format!("#define NEW_KERNEL\n{KERNEL}"));
    wait_until("a shard to sleep", || broker.dir().join("idle").exists());
    process.terminate().success();
    assert!(!broker.dir().join("iowait").exists());
}
