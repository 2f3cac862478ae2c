//! After `kill -9` every acknowledged record is back, a torn tail is cut, and indexes are rebuilt.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use shardlog_harness::{Batch, Broker, Connection, Record, Topic, now_ms, request, wait_until};

const PARTITIONS: i32 = 4;

/// Produces with five requests in flight until the broker dies. Returns what was acknowledged, and where.
fn produce_until_killed(
    mut connection: Connection,
    topic: &Topic,
    name: &str,
    acks: &AtomicUsize,
) -> Vec<(i32, i64, String)> {
    let (mut in_flight, mut acknowledged) = (VecDeque::new(), Vec::new());
    for i in 0.. {
        let value = format!("{name}-{i},").repeat([1, 20, 2_000][i as usize % 3]);
        let request = request::produce(topic, [(i % PARTITIONS, Batch::of([&value]).encode())]).with_acks(1);
        in_flight.push_back((connection.send(&request), value));
        if in_flight.len() == 5 {
            let (pending, value) = in_flight.pop_front().unwrap();
            let Some(reply) = connection.try_receive(pending) else { break };
            let result = &reply.responses[0].partition_responses[0];
            assert_eq!(result.error_code, 0);
            acknowledged.push((result.index, result.base_offset, value));
            acks.fetch_add(1, Ordering::Relaxed);
        }
    }
    acknowledged
}

#[test]
fn kills_under_load_lose_no_acknowledged_record() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("events", PARTITIONS, &[("segment.bytes", "1048576")]);
    let mut acknowledged = Vec::new();
    for round in 0..5 {
        let acks = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let producers = [0, 1, 2].map(|producer| {
                let (connection, topic, acks) = (broker.connect(), &topic, &acks);
                scope.spawn(move || {
                    produce_until_killed(connection, topic, &format!("{round}-{producer}"), acks)
                })
            });
            wait_until("some load", || {
                acks.load(Ordering::Relaxed) > 700 || producers.iter().any(|producer| producer.is_finished())
            });
            broker.kill();
            acknowledged.extend(producers.into_iter().flat_map(|producer| producer.join().unwrap()));
        });
        broker.launch();
    }

    let mut connection = broker.connect();
    let logs: Vec<_> = (0..PARTITIONS).map(|partition| connection.read_records(&topic, partition)).collect();
    assert!(logs.iter().all(|log| log.iter().map(|record| record.offset).eq(0..log.len() as i64)));
    assert!(acknowledged.len() > 3_500);
    for (partition, offset, value) in acknowledged {
        let stored = logs[partition as usize].get(offset as usize).map(Record::value_text);
        assert!(stored == Some(value), "offset {offset} of partition {partition} was lost");
    }
}

fn last_segment(broker: &Broker, topic: &Topic) -> PathBuf {
    broker.partition_files(&topic.name, 0, "log").pop().unwrap()
}

#[test]
fn each_kind_of_torn_tail_is_cut_and_the_log_goes_on() {
    let mut broker = Broker::start();
    let mut next = Batch::of(["torn".repeat(50)]).encode().to_vec();
    next[7] = 2;
    next[12..16].fill(0);
    let mut flipped = next.clone();
    flipped[100] ^= 1;
    let tails = [
        ("part-of-a-header", next[..7].to_vec()),
        ("part-of-a-batch", next[..next.len() - 1].to_vec()),
        ("zeros", vec![0; 8_192]),
        ("ones", vec![0xff; 100]),
        ("wrong-crc", flipped.clone()),
        ("good-batch-after-a-bad-one", [flipped, next].concat()),
    ];
    let mut connection = broker.connect();
    let topics = tails.each_ref().map(|(name, _)| connection.create_topic(name, 1, &[]));
    topics.iter().for_each(|topic| assert_eq!(connection.append(topic, 0, &Batch::of(["a", "b"])), 0));
    broker.kill();
    let intact = fs::metadata(last_segment(&broker, &topics[0])).unwrap().len();
    for (topic, (_, tail)) in topics.iter().zip(&tails) {
        OpenOptions::new().append(true).open(last_segment(&broker, topic)).unwrap().write_all(tail).unwrap();
    }

    broker.launch();
    let mut connection = broker.connect();
    for topic in &topics {
        assert_eq!(connection.end_offset(topic, 0), 2, "{}", topic.name);
        assert!(fs::metadata(last_segment(&broker, topic)).unwrap().len() <= intact, "{}", topic.name);
        assert_eq!(connection.append(topic, 0, &Batch::of(["c"])), 2);
    }
    broker.kill_and_restart();
    let mut connection = broker.connect();
    topics.iter().for_each(|topic| assert_eq!(connection.read_values(topic, 0), ["a", "b", "c"]));
}

#[test]
fn a_producer_may_resend_the_batch_that_was_torn() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let id = connection.producer_id();
    let batches = [0, 1].map(|sequence| Batch::of([sequence.to_string()]).idempotent(id, 0, sequence));
    batches.iter().for_each(|batch| _ = connection.append(&topic, 0, batch));
    broker.kill();
    let segment = OpenOptions::new().write(true).open(last_segment(&broker, &topic)).unwrap();
    segment.set_len(broker.log_bytes("events", 0).len() as u64 - 1).unwrap();

    broker.launch();
    let mut connection = broker.connect();
    assert_eq!(connection.end_offset(&topic, 0), 1);
    assert_eq!(batches.each_ref().map(|batch| connection.append(&topic, 0, batch)), [0, 1]);
    assert_eq!(connection.read_values(&topic, 0), ["0", "1"]);
}

#[test]
fn missing_or_damaged_indexes_are_rebuilt() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    let start = now_ms() - 10_000;
    for i in 0..1_000 {
        connection.append(&topic, 0, &Batch::new([Record::new([1; 3_000]).at(start + i)]));
    }
    broker.stop();
    let files =
        ["index", "timeindex"].map(|extension| broker.partition_files("events", 0, extension)).concat();
    let contents = || files.iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    let original = contents();
    assert_eq!(files.len(), 6);

    let damages: [fn(&PathBuf); 2] =
        [|file| fs::remove_file(file).unwrap(), |file| fs::write(file, [0xff; 29]).unwrap()];
    for (damage, crash) in damages.into_iter().flat_map(|damage| [(damage, false), (damage, true)]) {
        if crash {
            broker.launch();
            broker.kill();
        }
        files.iter().for_each(damage);
        broker.launch();
        let mut connection = broker.connect();
        for offset in (0..1_000).step_by(37) {
            let fetched = connection.call(&request::fetch(&topic, [(0, offset)]).with_max_bytes(1));
            let batches = Batch::decode_all(fetched.responses[0].partitions[0].records.as_ref().unwrap());
            assert_eq!(batches[0].base_offset, offset);
            assert_eq!(connection.offset_at(&topic, 0, start + offset), offset);
        }
        broker.stop();
        assert!(contents() == original, "the rebuilt indexes differ from the first");
    }
}

#[test]
fn what_was_synced_before_is_not_scanned_again() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("segment.bytes", "1048576")]);
    (0..30).for_each(|i| assert_eq!(connection.append(&topic, 0, &Batch::of([vec![0; 100_000]])), i));
    broker.stop();
    // A scan would find these batches' CRCs wrong, and cut the log there.
    for segment in broker.partition_files("events", 0, "log") {
        let mut bytes = fs::read(&segment).unwrap();
        bytes[150_000] ^= 1;
        fs::write(segment, bytes).unwrap();
    }

    broker.launch();
    assert_eq!(broker.connect().append(&topic, 0, &Batch::of(["after the stop"])), 30);
    broker.kill_and_restart();
    assert_eq!(broker.connect().end_offset(&topic, 0), 31);
}
