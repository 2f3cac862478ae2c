//! The padding and the reserved space at the end of a busy log's file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::Duration;

use shardlog_harness::{Batch, Broker, Topic, request, run, shardlog, wait_until};
use shardlog_shards::fs::{has_large_folios, sync_file_system};

const BUFFERED: (&str, &str) = ("log.io.mode", "buffered");
const NO_CHECKPOINT: (&str, &str) = ("log.flush.offset.checkpoint.interval.ms", "3600000");
/// A sync by another program can make a shard count as quiet again. Each try has new logs.
const TRIES: i32 = 10;

fn padding_bytes(broker: &Broker) -> usize {
    padding_of(broker, 0)
}

fn padding_of(broker: &Broker, partition: i32) -> usize {
    let file_bytes = fs::metadata(&broker.partition_files("events", partition, "log")[0]).unwrap().len();
    file_bytes as usize - broker.log_bytes("events", partition).len()
}

/// Appends until the file is padded, or for a while if it is not meant to be. Adds the values to `sent`.
fn make_busy(broker: &Broker, topic: &Topic, pads: bool, sent: &mut Vec<String>) {
    let mut connection = broker.connect();
    wait_until("padding, or none", || {
        for _ in 0..40 {
            sent.push(format!("{:20000}", sent.len()));
            connection.append(topic, 0, &Batch::of(sent.last()));
        }
        (padding_bytes(broker) > 0) == pads
    });
}

/// More than 128 MiB. No machine's shard needs more to count as busy.
fn write_much(broker: &Broker, topic: &Topic) {
    let (mut connection, megabyte) = (broker.connect(), Batch::of(["x".repeat(1_000_000)]));
    (0..135).for_each(|_| _ = connection.append(topic, 0, &megabyte));
}

#[test]
fn a_busy_log_is_padded_where_that_pays_and_a_quiet_one_is_not() {
    let broker = Broker::start_with(&[BUFFERED, ("log.flush.offset.checkpoint.interval.ms", "200")]);
    let (topic, mut sent) = (broker.connect().create_topic("events", 1, &[]), vec!["first".to_owned()]);
    broker.connect().append(&topic, 0, &Batch::of(&sent));
    assert_eq!(padding_bytes(&broker), 0);

    let pads = has_large_folios(&broker.data_dir());
    make_busy(&broker, &topic, pads, &mut sent);
    wait_until("the padding to go", || padding_bytes(&broker) == 0);
    make_busy(&broker, &topic, pads, &mut sent);
    assert!(broker.connect().read_values(&topic, 0) == sent);
}

#[test]
fn a_slow_log_is_padded_after_a_large_write_if_its_shard_is_busy() {
    let broker = Broker::start_with(&[BUFFERED, ("shard.count", "1"), NO_CHECKPOINT]);
    let mut connection = broker.connect();
    let slow = connection.create_topic("events", 1 + 2 * TRIES, &[]);
    let busy = connection.create_topic("busy", 1, &[]);
    let is_padded_after = |partition, bytes| {
        let values = ["x".repeat(bytes), "y".to_owned()];
        values.iter().for_each(|value| _ = broker.connect().append(&slow, partition, &Batch::of([value])));
        assert!(broker.connect().read_values(&slow, partition) == values);
        padding_of(&broker, partition) > 0
    };
    assert!(!is_padded_after(0, 10_000));

    let pads = has_large_folios(&broker.data_dir());
    let is_as_expected = |number| {
        write_much(&broker, &busy);
        assert!(!is_padded_after(1 + 2 * number, 5000));
        is_padded_after(2 + 2 * number, 10_000) == pads
    };
    assert!((0..TRIES).any(is_as_expected), "large folios: {pads}");
}

#[test]
fn slow_logs_get_megabytes_reserved_if_they_are_padded_and_their_shard_is_busy() {
    for padding in ["true", "false"] {
        let broker =
            Broker::start_with(&[BUFFERED, ("shard.count", "1"), ("log.io.padding", padding), NO_CHECKPOINT]);
        let (busy, batch) =
            (broker.connect().create_topic("busy", 1, &[]), Batch::of([vec![1; 20_000]]).encode());
        // All in one request, so that they come due together.
        let count_with_megabytes = |name: &str, logs| {
            let mut connection = broker.connect();
            let topic = connection.create_topic(name, logs, &[]);
            for _ in 0..18 {
                connection
                    .call(&request::produce(&topic, (0..logs).map(|partition| (partition, batch.clone()))));
                sleep(Duration::from_millis(10));
            }
            let files = (0..logs).flat_map(|partition| broker.partition_files(name, partition, "log"));
            files.filter(|file| fs::metadata(file).unwrap().blocks() * 512 > 2 << 20).count()
        };
        assert_eq!(count_with_megabytes("alone", 1), 0);
        let expected = if padding == "true" && has_large_folios(&broker.data_dir()) { 10 } else { 0 };
        let is_as_expected = |number| {
            write_much(&broker, &busy);
            count_with_megabytes(&format!("beside-{number}"), 10) == expected
        };
        assert!((0..TRIES).any(is_as_expected), "not {expected} with log.io.padding={padding}");
    }
}

#[test]
fn a_shard_learns_that_another_program_has_synced_its_logs() {
    let broker = Broker::start_with(&[BUFFERED, ("shard.count", "1"), NO_CHECKPOINT]);
    write_much(&broker, &broker.connect().create_topic("busy", 1, &[]));
    let directory = fs::File::open(broker.data_dir()).unwrap();
    wait_until("the count of dirty bytes to fall", || {
        sync_file_system(&directory).unwrap();
        broker.metrics().sum("shardlog_shard_dirty_bytes", &[]) < f64::from(128 << 20)
    });
}

#[test]
fn padding_is_no_fault_after_a_kill_and_a_stop_leaves_none() {
    let mut broker = Broker::start_with(&[BUFFERED]);
    let (topic, mut sent) = (broker.connect().create_topic("events", 1, &[]), Vec::new());
    let pads = has_large_folios(&broker.data_dir());
    make_busy(&broker, &topic, pads, &mut sent);
    broker.kill();
    for command in ["dump", "verify"] {
        run(shardlog().args(["log", command]).arg(broker.partition_dir("events", 0)), "").success();
    }
    broker.launch();
    assert!(!broker.output().contains("torn"), "{}", broker.output());

    make_busy(&broker, &topic, pads, &mut sent);
    assert!(broker.connect().read_values(&topic, 0) == sent);
    broker.stop();
    assert_eq!(padding_bytes(&broker), 0);
}

#[test]
fn it_can_be_turned_off() {
    let broker = Broker::start_with(&[BUFFERED, ("log.io.padding", "false")]);
    let topic = broker.connect().create_topic("events", 1, &[]);
    for _ in 0..100 {
        broker.connect().append(&topic, 0, &Batch::of(["x".repeat(20_000)]));
        assert_eq!(padding_bytes(&broker), 0);
    }
}
