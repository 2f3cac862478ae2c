//! Disks that fill up, fail or rot.

use std::fs;
use std::path::{Path, PathBuf};

use shardlog_harness::ResponseError::KafkaStorageError;
use shardlog_harness::messages::DeleteRecordsRequest;
use shardlog_harness::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use shardlog_harness::{
    Batch, Broker, Cluster, FailingFile, Record, SmallDisk, Topic, error, flip_bit, now_ms, run, shardlog,
    text, wait_for_eq, wait_until,
};

use crate::common::{let_the_controller_act, outcome, produce, stored_values};

const MIB: u64 = 1 << 20;

fn gauge(broker: &Broker, name: &str) -> f64 {
    broker.metrics().sum(&format!("shardlog_{name}"), &[])
}

fn strays(data_dir: &Path) -> usize {
    let names = data_dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().ends_with("-stray")).count()
}

fn give_two_dirs(broker: &mut Broker) -> [PathBuf; 2] {
    let dirs = ["first", "second"].map(|name| broker.dir().join(name));
    broker.set("log.dirs", format!("{},{}", dirs[0].display(), dirs[1].display()));
    dirs
}

/// Damages the last value of partition 0.
fn rot(broker: &Broker, topic: &Topic) {
    let end = broker.log_bytes(&topic.name, 0).len() as u64;
    flip_bit(&broker.partition_files(&topic.name, 0, "log")[0], end - 2);
}

#[test]
fn a_full_disk_refuses_producers_serves_the_rest_outlasts_a_restart_and_recovers() {
    let mut broker = Broker::stopped();
    let disk = SmallDisk::mount(&broker.data_dir(), 80 * MIB);
    broker.set("log.dirs", disk.path().display()).set("log.dir.min.free.bytes", 20 * MIB);
    // Before Linux 6.6 a tmpfs has no direct I/O.
    broker.set("log.io.mode", "buffered").launch();
    let mut connection = broker.connect();
    let topics = ["kept", "trimmed", "deleted", "aged"].map(|name| connection.create_topic(name, 1, &[]));
    let [kept, trimmed, deleted, aged] = &topics;
    connection.append(kept, 0, &Batch::of(["a"]));
    for (topic, age_ms) in [(trimmed, 0), (deleted, 0), (aged, 7_200_000)] {
        let batch = Batch::new([Record::new(vec![b'x'; 1_000_000]).at(now_ms() - age_ms)]);
        (0..8).for_each(|_| _ = connection.append(topic, 0, &batch));
    }
    wait_until("the reserve", || disk.path().join("shardlog.reserve").exists());

    disk.leave(15 * MIB);
    wait_for_eq("the disk to count as full", || gauge(&broker, "log_dir_full"), 1.0);
    assert_eq!(outcome(connection.call(&produce(kept, "refused"))), Err(KafkaStorageError));
    assert_eq!(connection.read_values(kept, 0), ["a"]);
    assert!(disk.available_bytes() > 14 * MIB && broker.output().contains("log.dir.min.free.bytes"));

    broker.kill();
    disk.leave(0);
    broker.launch();
    assert_eq!(outcome(broker.connect().call(&produce(kept, "refused"))), Err(KafkaStorageError));
    topics[1..].iter().for_each(|topic| assert_eq!(broker.connect().read_records(topic, 0).len(), 8));
    broker.set("log.retention.check.interval.ms", 50);
    broker.set("log.retention.hours", 1).set("log.initial.task.delay.ms", 0).restart();

    // None of the three makes enough room alone, and none waits for its `file.delete.delay.ms`.
    let mut connection = broker.connect();
    wait_for_eq("retention", || connection.start_offset(aged, 0), 8);
    let all = DeleteRecordsPartition::default().with_offset(-1);
    let all = DeleteRecordsTopic::default().with_name(text(&trimmed.name)).with_partitions(vec![all]);
    let answer = connection.call(&DeleteRecordsRequest::default().with_topics(vec![all])).topics.remove(0);
    assert_eq!((error(answer.partitions[0].error_code), answer.partitions[0].low_watermark), (None, 8));
    connection.delete_topic(&deleted.name);
    wait_for_eq("a write", || outcome(connection.call(&produce(kept, "b"))), Ok(1));
    broker.kill_and_restart();
    assert_eq!(broker.connect().read_values(kept, 0), ["a", "b"]);
}

#[test]
fn a_leader_whose_follower_refuses_its_bytes_resigns_and_is_repaired() {
    // With direct I/O the follower would get the sound copy that is still in memory.
    let mut cluster = Cluster::start_with(&[("log.io.mode", "buffered")]);
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[("min.insync.replicas", "2")]);
    cluster[3].stop();
    ["a", "b"].iter().for_each(|value| _ = cluster.append(&topic, 0, &Batch::of([value])));
    rot(&cluster[2], &topic);
    cluster.heal();
    wait_for_eq("the damaged log to be kept", || strays(&cluster[2].data_dir()), 1);
    assert_eq!(cluster.wait_until_in_sync("events")[0].leader, Some(1));
    cluster.append(&topic, 0, &Batch::of(["c"]));
    cluster.wait_until_identical("events");
    assert_eq!(stored_values(&cluster[2], &topic), ["a", "b", "c"]);
    let position = Batch::of(["a"]).encode().len();
    assert!(cluster[2].output().contains(&format!("00000000000000000000.log is damaged at byte {position}")));
}

#[test]
fn a_log_that_verify_marked_is_given_up_only_once_a_healthy_replica_is_in_sync() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    cluster[2].stop();
    rot(&cluster[2], &topic);
    let verified = run(shardlog().args(["log", "verify", "--mark"]).arg(cluster[2].data_dir()), "");
    assert_eq!(verified.status.code(), Some(1));

    cluster[2].launch();
    wait_for_eq("the damage to be known", || gauge(&cluster[2], "shard_damaged_partitions"), 1.0);
    let_the_controller_act(&cluster);
    assert_eq!((cluster.leader("events", 0), strays(&cluster[2].data_dir())), (2, 0));

    cluster.heal();
    wait_for_eq("the damaged log to be kept", || strays(&cluster[2].data_dir()), 1);
    assert_eq!(cluster.wait_until_in_sync("events")[0].leader, Some(3));
    assert_eq!(stored_values(&cluster[2], &topic), ["a"]);
    assert_eq!(gauge(&cluster[2], "shard_damaged_partitions"), 0.0);
}

#[test]
fn a_failed_directory_hands_its_partitions_over_and_the_last_stops_its_broker() {
    let mut cluster = Cluster::stopped(3, &[("log.flush.offset.checkpoint.interval.ms", "50")]);
    let dirs = give_two_dirs(&mut cluster[2]);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 3, 1], &[2, 3, 1]], &[("min.insync.replicas", "2")]);
    let fail = |index: usize| FailingFile::new(&dirs[index].join(format!("events-{index}/{:020}.log", 0)));
    let producer = cluster.connect().producer_id();
    let append = |cluster: &Cluster, partition, sequence: i32| {
        let batch = Batch::of([sequence.to_string()]).idempotent(producer, 0, sequence);
        let attempt = || {
            cluster[cluster.leader("events", partition)]
                .connect()
                .produce(&topic, partition, &batch)
                .base_offset
        };
        wait_for_eq("an acknowledgement", attempt, i64::from(sequence));
    };
    (0..2).for_each(|partition| append(&cluster, partition, 0));

    let failing = fail(0);
    append(&cluster, 0, 1);
    assert_eq!(cluster.wait_for_isr("events", 0, &[1, 3]).leader, Some(3));
    append(&cluster, 0, 2);
    append(&cluster, 1, 1);
    assert_eq!(cluster.wait_for_isr("events", 1, &[1, 2, 3]).leader, Some(2));

    let mut connection = cluster[2].connect();
    let also_failing = fail(1);
    let last = Batch::of(["2"]).idempotent(producer, 0, 2).encode();
    _ = connection.send(&shardlog_harness::request::produce(&topic, [(1, last)]));
    assert_eq!(cluster[2].wait_for_exit().status.code(), Some(1));
    append(&cluster, 1, 2);
    drop((failing, also_failing));
    cluster.heal();
    cluster.wait_until_in_sync("events");
    cluster[3].stop();
    for partition in 0..2 {
        assert_eq!(cluster.leader("events", partition), 2);
        assert_eq!(cluster.read_values(&topic, partition), ["0", "1", "2"]);
    }
}

#[test]
fn a_failed_write_takes_its_directory_offline_and_moves_leadership() {
    // No checkpoint syncs anything meanwhile, so only the write can tell.
    let mut cluster = Cluster::stopped(3, &[("log.flush.offset.checkpoint.interval.ms", "3600000")]);
    let dirs = give_two_dirs(&mut cluster[2]);
    [1, 3].into_iter().for_each(|id| cluster[id].launch());
    // Direct writes go through the ring, which no library sees.
    let mut second = cluster[2].set("log.io.mode", "buffered").spawn_preloaded(include_str!("disks.c"));
    wait_until("broker 2 to join", || cluster.brokers_known_to(1).contains(&2));
    // Partitions 0 and 2 share the first directory.
    let topic = cluster.create_assigned("events", &[&[2, 3, 1][..]; 3], &[("min.insync.replicas", "2")]);
    let mut connection = cluster[2].connect();
    wait_for_eq("a write", || outcome(connection.call(&produce(&topic, "a"))), Ok(0));

    fs::write(dirs[0].join(format!("events-0/{:020}.log.failing", 0)), "").unwrap();
    assert_eq!(outcome(connection.call(&produce(&topic, "refused"))), Err(KafkaStorageError));
    for partition in [0, 2] {
        assert_eq!(cluster.wait_for_isr("events", partition, &[1, 3]).leader, Some(3));
    }
    assert_eq!(gauge(&cluster[2], "log_dir_offline"), 1.0);
    wait_until("the cause to be logged", || second.stderr().contains("cannot write"));
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["b"])), 1);
    assert_eq!(connection.append(&topic, 1, &Batch::of(["elsewhere"])), 0);
    assert_eq!(cluster.wait_for_isr("events", 1, &[1, 2, 3]).leader, Some(2));

    assert_eq!(second.terminate().status.code(), Some(1));
    cluster.heal();
    cluster.wait_until_in_sync("events");
    cluster[3].stop();
    assert_eq!(cluster.leader("events", 0), 2);
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn a_follower_with_a_full_disk_copies_nothing_until_it_has_room() {
    let mut cluster = Cluster::stopped(2, &[("replica.lag.time.max.ms", "1000")]);
    let disk = SmallDisk::mount(&cluster[2].data_dir(), 16 * MIB);
    cluster[2].set("log.dirs", disk.path().display()).set("log.dir.min.free.bytes", 8 * MIB);
    cluster[2].set("log.io.mode", "buffered");
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[("min.insync.replicas", "1")]);
    disk.leave(3 * MIB);
    wait_for_eq("the disk to count as full", || gauge(&cluster[2], "log_dir_full"), 1.0);
    wait_until("it to fall behind", || {
        cluster.append(&topic, 0, &Batch::of(["a"]));
        cluster.placement("events", 0).isr == [1]
    });
    assert!(cluster[2].output().contains("its disk is full"));

    fs::remove_file(disk.path().join("filler")).unwrap();
    cluster.wait_until_in_sync("events");
}

#[test]
fn an_election_by_the_logs_does_not_wait_for_one_that_is_offline() {
    let mut cluster = Cluster::stopped(3, &[("log.flush.offset.checkpoint.interval.ms", "50")]);
    let dirs = give_two_dirs(&mut cluster[2]);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let _failing = FailingFile::new(&dirs[0].join(format!("events-0/{:020}.log", 0)));
    cluster.append(&topic, 0, &Batch::of(["b"]));
    cluster.wait_for_isr("events", 0, &[1, 3]);

    [1, 3].into_iter().for_each(|id| cluster[id].kill());
    cluster.launch();
    cluster.wait_for_isr("events", 0, &[1, 3]);
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn the_scrub_finds_a_followers_damage_and_it_is_repaired_under_the_same_leader() {
    let mut cluster = Cluster::start_with(&[("log.scrub.interval.ms", "200")]);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    rot(&cluster[3], &topic);
    wait_for_eq("the damaged log to be kept", || strays(&cluster[3].data_dir()), 1);
    assert_eq!(cluster.wait_until_in_sync("events")[0].leader, Some(2));
    cluster[2].stop();
    assert_eq!(cluster.read_values(&topic, 0), ["a"]);
}
