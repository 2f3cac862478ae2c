//! What followers do with their logs: copy, throttle, trim, compact and remove them.

use std::time::Duration;

use shardlog_harness::ResponseError::RequestTimedOut;
use shardlog_harness::messages::DeleteRecordsRequest;
use shardlog_harness::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use shardlog_harness::{
    Batch, Broker, Cluster, Codec, Record, ResponseError, Topic, error, request, text, wait_for_eq,
    wait_until,
};

use crate::common::{stored_records, stored_values};

const EAGER: [(&str, &str); 4] = [
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.check.interval.ms", "50"),
    ("log.cleaner.backoff.ms", "50"),
    ("log.segment.delete.delay.ms", "0"),
];
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");
/// Compacts all that is more than a moment old, the active segment included.
const COMPACTED: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "50")];

/// Three of these fill a small segment.
fn large() -> Batch {
    Batch::of([vec![b'x'; 300_000]])
}

fn segments(broker: &Broker) -> Vec<i64> {
    let files = broker.partition_files("events", 0, "log");
    files.iter().map(|file| file.file_stem().unwrap().to_str().unwrap().parse().unwrap()).collect()
}

/// The names of a broker's directories of the topic `events`, those set aside included.
fn directories(broker: &Broker) -> Vec<String> {
    let entries = std::fs::read_dir(broker.data_dir()).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.starts_with("events-"));
    names.sort();
    names
}

#[track_caller]
fn move_to(cluster: &Cluster, replicas: &[i32]) {
    cluster.reassign("events", 0, replicas);
    cluster.wait_for_partition("events", 0, "the move", |now| now.replicas == replicas && now.is_in_sync());
}

fn delete_records(
    cluster: &Cluster,
    topic: &Topic,
    offset: i64,
    timeout_ms: i32,
) -> Result<i64, ResponseError> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let asked = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_timeout_ms(timeout_ms).with_topics(vec![asked]);
    let reply = cluster.connect_to_leader(topic, 0).call(&request).topics.remove(0).partitions.remove(0);
    error(reply.error_code).map_or(Ok(reply.low_watermark), Err)
}

#[test]
fn every_shard_copies_batches_unchanged_whatever_the_shard_counts() {
    const PARTITIONS: i32 = 12;
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic("events", PARTITIONS, 3, &[]);
    for shards in [3, 4] {
        cluster[2].set("shard.count", shards).restart();
        cluster.wait_until_in_sync("events");
        for partition in 0..PARTITIONS {
            let mut leader = cluster.connect_to_leader(&topic, partition);
            for codec in Codec::ALL {
                leader.append(&topic, partition, &Batch::of(["x".repeat(20_000)]).compressed(codec));
            }
        }
        cluster.wait_until_identical("events");
        for id in cluster.ids() {
            let metrics = cluster[id].metrics();
            for shard in (0..cluster[id].shard_count()).map(|shard| shard.to_string()) {
                let written = metrics.sum("shardlog_shard_written_bytes_total", &[("shard", &shard)]);
                assert!(written > 0.0, "shard {shard} of broker {id} wrote nothing");
            }
        }
    }
}

#[test]
fn a_batch_larger_than_a_replica_fetch_is_copied() {
    let cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3], &[2, 3]], &[("max.message.bytes", "20000000")]);
    let huge = Batch::of([vec![b'x'; 12 << 20]]).encode();
    cluster.connect_to_leader(&topic, 1);
    let write = request::produce(&topic, [(0, huge.clone()), (1, huge)]);
    let reply = cluster.connect_to_leader(&topic, 0).call(&write).responses.remove(0);
    assert!(reply.partition_responses.iter().all(|partition| partition.error_code == 0), "{reply:?}");
    cluster.wait_until_identical("events");
}

#[test]
fn a_follower_that_cannot_write_is_not_counted_and_catches_up_later() {
    let mut cluster = Cluster::stopped(3, &[("replica.lag.time.max.ms", "2000")]);
    cluster[3].limit("fsize", 1 << 20);
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    (0..5).for_each(|_| _ = cluster.append(&topic, 0, &large()));
    assert_eq!(cluster.placement("events", 0).isr, [2]);
    cluster[3].lift_limits().restart();
    cluster.wait_until_identical("events");
}

/// `side` is `leader` or `follower`, and `throttled` the broker on that side of a move from 2 to 3.
fn a_throttle_holds_back_a_new_replica_only(side: &str, throttled: i32) {
    const BATCHES: usize = 40;
    let cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2]], &[]);
    (0..BATCHES).for_each(|_| _ = cluster.append(&topic, 0, &large()));
    let (rate, replicas) =
        (format!("{side}.replication.throttled.rate"), format!("{side}.replication.throttled.replicas"));
    cluster.configure_broker(Some(throttled), &[(&rate, "10000")]);
    cluster.configure_topic("events", &[(&replicas, &format!("0:{throttled}"))]);
    let in_sync = cluster.create_assigned("in-sync", &[&[2, 3]], &[(&replicas, "*")]);

    cluster.reassign("events", 0, &[2, 3]);
    (0..BATCHES).for_each(|_| _ = cluster.append(&in_sync, 0, &large()));
    assert_eq!(cluster.placement("in-sync", 0).isr, [2, 3]);
    std::thread::sleep(Duration::from_secs(1));
    let copied = stored_records(&cluster[3], &topic).len();
    assert!(copied < BATCHES / 2, "{copied} of {BATCHES} batches were copied");

    cluster.configure_broker(Some(throttled), &[(&rate, "")]);
    cluster.wait_until_identical("events");
}

#[test]
fn a_leaders_throttle_holds_back_a_new_replica_only() {
    a_throttle_holds_back_a_new_replica_only("leader", 2);
}

#[test]
fn a_followers_throttle_holds_back_a_new_replica_only() {
    a_throttle_holds_back_a_new_replica_only("follower", 3);
}

#[test]
fn retention_trims_followers_too_and_those_left_behind_start_afresh() {
    let mut cluster = Cluster::start_with(&EAGER);
    let topic =
        cluster.create_assigned("events", &[&[2, 3]], &[SMALL_SEGMENTS, ("retention.bytes", "1500000")]);
    (0..13).for_each(|_| _ = cluster.append(&topic, 0, &large()));
    wait_for_eq("the segments", || [2, 3].map(|id| segments(&cluster[id])), [[6, 9, 12]; 2]);

    cluster[3].stop();
    (13..25).for_each(|_| _ = cluster.append(&topic, 0, &large()));
    wait_for_eq("the leader's segments", || segments(&cluster[2]), [18, 21, 24]);
    cluster.heal();
    move_to(&cluster, &[2, 3, 1]);
    cluster.wait_until_identical("events");
    move_to(&cluster, &[3]);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    assert_eq!((leader.start_offset(&topic, 0), leader.end_offset(&topic, 0)), (18, 25));
}

#[test]
fn retention_spares_records_that_are_not_yet_committed() {
    let mut cluster = Cluster::start_with(&EAGER);
    let topic =
        cluster.create_assigned("events", &[&[2, 3]], &[SMALL_SEGMENTS, ("min.insync.replicas", "2")]);
    (0..3).for_each(|_| _ = cluster.append(&topic, 0, &large()));
    cluster[3].stop();
    let mut leader = cluster[2].connect();
    for _ in 3..10 {
        leader.call(&request::produce(&topic, [(0, large().encode())]).with_acks(1));
    }
    cluster.configure_topic("events", &[("retention.bytes", "1")]);
    wait_for_eq("the leader's segments", || segments(&cluster[2]), [3, 6, 9]);
    cluster.heal();
    wait_for_eq("the segments", || [2, 3].map(|id| segments(&cluster[id])), [[9]; 2]);
}

#[test]
fn delete_records_waits_for_followers_and_outlives_its_leader() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a", "b", "c"]));
    cluster.append(&topic, 0, &Batch::of(["d", "e", "f"]));
    cluster[3].freeze();
    assert_eq!(delete_records(&cluster, &topic, 1, 300), Err(RequestTimedOut));
    cluster[3].thaw();
    assert_eq!(delete_records(&cluster, &topic, 4, request::TIMEOUT_MS), Ok(4));
    cluster[2].kill();
    assert_eq!(cluster.connect_to_leader(&topic, 0).start_offset(&topic, 0), 4);

    // A new replica, whose log starts in the middle of a batch.
    move_to(&cluster, &[1]);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    assert_eq!((leader.start_offset(&topic, 0), leader.end_offset(&topic, 0)), (4, 6));
    assert_eq!(leader.read_values(&topic, 0), ["d", "e", "f"]);
}

#[test]
fn followers_compact_and_a_new_one_copies_the_gaps() {
    let cluster = Cluster::start_with(&EAGER);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &COMPACTED);
    for keys in [["a", "b"], ["a", "c"], ["a", "b"], ["b", "b"]] {
        cluster.append(&topic, 0, &Batch::new(keys.map(|key| Record::keyed(key, Some("value")))));
    }
    let offsets = |records: Vec<Record>| records.iter().map(|record| record.offset).collect::<Vec<_>>();
    let stored = || [2, 3].map(|id| offsets(stored_records(&cluster[id], &topic)));
    wait_for_eq("the offsets on disk", stored, [[3, 4, 7]; 2]);

    move_to(&cluster, &[1]);
    assert_eq!(cluster.append(&topic, 0, &Batch::new([Record::keyed("d", Some("value"))])), 8);
    assert_eq!(offsets(cluster.connect_to_leader(&topic, 0).read_records(&topic, 0)), [3, 4, 7, 8]);
}

#[test]
fn a_broker_that_was_down_learns_that_a_topic_was_deleted_and_made_again() {
    let mut cluster = Cluster::start_with(&EAGER);
    let old = cluster.create_assigned("events", &[&[2, 3], &[3, 2]], &[]);
    (0..2).for_each(|partition| _ = cluster.append(&old, partition, &Batch::of(["old", "old"])));
    cluster[3].kill();
    cluster.connect().delete_topic("events");
    let new = cluster.create_assigned("events", &[&[2, 3]], &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(cluster.append(&new, 0, &Batch::of(["new"])), 0);

    cluster.heal();
    cluster.wait_until_identical("events");
    assert_eq!(stored_values(&cluster[3], &new), ["new"]);
    wait_for_eq("the directories", || [2, 3].map(|id| directories(&cluster[id])), [["events-0"]; 2]);
}

#[test]
fn a_broker_removes_a_log_that_moved_away_even_while_it_was_down() {
    let mut cluster = Cluster::start_with(&EAGER);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].kill();
    move_to(&cluster, &[1]);
    wait_until("broker 2 to remove its log", || directories(&cluster[2]).is_empty());
    cluster.heal();
    wait_until("broker 3 to remove its log", || directories(&cluster[3]).is_empty());

    cluster.append(&topic, 0, &Batch::of(["b"]));
    move_to(&cluster, &[3, 2]);
    cluster.wait_until_identical("events");
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn a_damaged_log_is_kept_aside_and_copied_afresh() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a", "b"]));
    cluster[2].stop();
    std::fs::write(&cluster[2].partition_files("events", 0, "log")[0], "").unwrap();
    cluster.heal();
    cluster.wait_until_in_sync("events");
    assert_eq!(stored_values(&cluster[2], &topic), ["a", "b"]);
    assert_eq!(directories(&cluster[2]).len(), 2);
}
