//! A partition's files: when segments roll, and what their indexes hold.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use bytes::Buf;
use shardlog_harness::{Batch, Broker, Record, ResponseError, error, now_ms, request, wait_until};

fn base_offset(segment: &Path) -> i64 {
    let stem = segment.file_stem().unwrap().to_str().unwrap();
    assert_eq!(stem.len(), 20);
    stem.parse().unwrap()
}

fn base_offsets(broker: &Broker, topic: &str) -> Vec<i64> {
    broker.partition_files(topic, 0, "log").iter().map(|segment| base_offset(segment)).collect()
}

#[test]
fn a_segment_rolls_before_it_would_exceed_segment_bytes() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    for _ in 0..25 {
        connection.append(&topic, 0, &Batch::of([vec![1; 100_000], vec![]]));
    }
    assert_eq!(base_offsets(&broker, "events"), [0, 20, 40]);

    let on_disk = Batch::decode_all(&broker.log_bytes("events", 0));
    assert!(connection.read_batches(&topic, 0) == on_disk);
    assert!(on_disk.iter().map(|batch| batch.base_offset).eq((0..50).step_by(2)));
}

#[test]
fn busy_logs_have_space_reserved_until_a_stop() {
    const PARTITIONS: i32 = 3;
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", PARTITIONS, &[]);
    let with_reserve = |broker: &Broker| {
        let logs = (0..PARTITIONS).flat_map(|partition| broker.partition_files("events", partition, "log"));
        let sizes = logs.map(|log| fs::metadata(log).unwrap());
        sizes.filter(|sizes| sizes.blocks() * 512 > sizes.len() + 100_000).count() as i32
    };
    let batch = Batch::of([vec![1; 50_000]]).encode();
    wait_until("the reservations", || {
        connection
            .call(&request::produce(&topic, (0..PARTITIONS).map(|partition| (partition, batch.clone()))));
        with_reserve(&broker) == PARTITIONS
    });
    broker.stop();
    assert_eq!(with_reserve(&broker), 0);
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic(
        "events",
        1,
        &[("segment.bytes", "1048576"), ("max.message.bytes", "5000000")],
    );
    let refused = connection.produce(&topic, 0, &Batch::of([vec![0; 2_000_000]]));
    assert_eq!(error(refused.error_code), Some(ResponseError::RecordListTooLarge));
}

#[test]
fn a_segment_rolls_when_its_records_span_segment_ms() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("events", 1, &[("segment.ms", "600000")]);
    let start = now_ms() - 3_600_000;
    let write = |broker: &Broker, minute: i64| {
        broker.connect().append(&topic, 0, &Batch::new([Record::new("x").at(start + minute * 60_000)]));
    };
    for minute in [0, 5, 10, 11, 20] {
        write(&broker, minute);
    }
    assert_eq!(base_offsets(&broker, "events"), [0, 3]);

    broker.restart();
    write(&broker, 21);
    write(&broker, 22);
    assert_eq!(base_offsets(&broker, "events"), [0, 3, 6], "a segment's age survives a restart");
}

#[test]
fn a_segment_without_timestamps_rolls_by_the_clock() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.ms", "20")]);
    for _ in 0..3 {
        connection.append(&topic, 0, &Batch::new([Record::new("x").at(-1)]));
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(base_offsets(&broker, "events"), [0, 1, 2]);
}

#[test]
fn indexes_are_as_sparse_as_index_interval_bytes_says_and_point_at_batches() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let start = now_ms() - 10_000;
    let batch = |i| Batch::new([Record::new([0; 930]).at(start + i)]);
    assert_eq!(batch(0).encode().len(), 1_000);
    let cases = [("default", &[][..], 5), ("sparse", &[("index.interval.bytes", "19500")], 20)];
    for (name, configs, _) in cases {
        let topic = connection.create_topic(name, 1, configs);
        (0..101).for_each(|i| assert_eq!(connection.append(&topic, 0, &batch(i)), i));
    }
    broker.stop();

    for (name, _, step) in cases {
        let read = |extension| fs::read(&broker.partition_files(name, 0, extension)[0]).unwrap();
        let indexed = (step..=100).step_by(step as usize);
        let entries: Vec<_> = read("index").chunks(8).map(|mut e| (e.get_i32(), e.get_i32())).collect();
        assert_eq!(entries, Vec::from_iter(indexed.clone().map(|offset| (offset, offset * 1_000))));
        let entries: Vec<_> = read("timeindex").chunks(12).map(|mut e| (e.get_i64(), e.get_i32())).collect();
        assert_eq!(entries, Vec::from_iter(indexed.map(|offset| (start + i64::from(offset), offset))));
    }
}
