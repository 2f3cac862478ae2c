//! What a producer is told, and what is stored.

use std::time::Duration;

use bytes::Bytes;
use shardlog_harness::{Batch, Broker, Codec, Record, ResponseError, Topic, error, request, wait_until};
use uuid::Uuid;

#[test]
fn a_batch_is_stored_as_sent_but_for_its_offset_and_epoch() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let headers =
        vec![("a".into(), Some(Bytes::from("1"))), ("a".into(), None), (String::new(), Some(Bytes::new()))];
    let records = [
        Record::keyed("key", None),
        Record::keyed("", Some("")),
        Record { headers, ..Record::new([0, 0xff, b'\n']) },
    ];

    let mut expected = Vec::new();
    for (codec, offset) in Codec::ALL.into_iter().zip((0_i64..).step_by(3)) {
        let batch = Batch { leader_epoch: 77, ..Batch::new(records.clone()).compressed(codec) }.encode();
        let reply = connection.call(&request::produce(&topic, [(0, batch.clone())]));
        let reply = &reply.responses[0].partition_responses[0];
        assert_eq!((reply.error_code, reply.base_offset, reply.log_append_time_ms), (0, offset, -1));
        expected.extend([&offset.to_be_bytes(), &batch[8..12], &[0; 4], &batch[16..]].concat());
    }

    assert_eq!(connection.fetch(&topic, 0, 0).records.unwrap(), expected);
    assert_eq!(broker.log_bytes("events", 0), expected);
}

#[test]
fn acks_0_gets_no_reply_and_acks_1_and_all_get_the_offset() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let request =
        |acks: i16| request::produce(&topic, [(0, Batch::of([acks.to_string()]).encode())]).with_acks(acks);

    let _unanswered = connection.send(&request(0));
    for (acks, offset) in [(1, 1), (-1, 2)] {
        assert_eq!(connection.call(&request(acks)).responses[0].partition_responses[0].base_offset, offset);
    }
    let refused = &connection.call(&request(2)).responses[0].partition_responses[0];
    assert_eq!(
        (error(refused.error_code), refused.base_offset),
        (Some(ResponseError::InvalidRequiredAcks), -1)
    );
    assert_eq!(connection.read_values(&topic, 0), ["0", "1", "-1"]);
}

#[test]
fn acks_0_records_are_kept_when_the_producer_hangs_up_at_once() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 4, &[]);
    let mut producer = broker.connect();
    for i in 0..400 {
        let _unanswered =
            producer.send(&request::produce(&topic, [(i % 4, Batch::of(["x"]).encode())]).with_acks(0));
    }
    drop(producer);
    wait_until("every record", || (0..4).all(|partition| connection.end_offset(&topic, partition) == 100));
}

#[test]
fn a_failure_with_acks_0_closes_the_connection() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let _unanswered =
        connection.send(&request::produce(&topic, [(9, Batch::of(["x"]).encode())]).with_acks(0));
    connection.assert_closed();
}

#[test]
fn a_bad_partition_fails_alone() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 3, &[]);
    let good = Batch::of(["x"]).encode();
    let bad = Batch { record_count: 2, ..Batch::of(["x"]) }.encode();
    let batches =
        [(-1, &good), (0, &good), (1, &bad), (2, &good), (3, &good)].map(|(p, batch)| (p, batch.clone()));

    let mut results =
        connection.call(&request::produce(&topic, batches)).responses.remove(0).partition_responses;
    results.sort_by_key(|result| result.index);
    let unknown = (Some(ResponseError::UnknownTopicOrPartition), -1);
    assert_eq!(
        results.iter().map(|result| (error(result.error_code), result.base_offset)).collect::<Vec<_>>(),
        [unknown, (None, 0), (Some(ResponseError::InvalidRecord), -1), (None, 0), unknown]
    );
    assert_eq!([0, 1, 2].map(|partition| connection.end_offset(&topic, partition)), [1, 0, 1]);
}

#[test]
fn producing_does_not_create_a_topic() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let missing = Topic { name: "missing".into(), id: Uuid::new_v4() };
    let request = request::produce(&missing, [(0, Batch::of(["x"]).encode())]);
    for (version, expected) in
        [(12, ResponseError::UnknownTopicOrPartition), (13, ResponseError::UnknownTopicId)]
    {
        let reply = connection.call_at(version, &request);
        assert_eq!(error(reply.responses[0].partition_responses[0].error_code), Some(expected));
    }
    assert_eq!(
        error(connection.metadata("missing").error_code),
        Some(ResponseError::UnknownTopicOrPartition)
    );
}

#[test]
fn a_recreated_topic_starts_empty_and_refuses_the_old_id() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let mut topic = connection.create_topic("events", 4, &[]);
    for round in ["first", "second", "third"] {
        (0..4).for_each(|partition| assert_eq!(connection.append(&topic, partition, &Batch::of([round])), 0));
        connection.delete_topic("events");
        let old = std::mem::replace(&mut topic, connection.create_topic("events", 4, &[]));
        let refused = connection.produce(&old, 0, &Batch::of(["late"]));
        assert_eq!(error(refused.error_code), Some(ResponseError::UnknownTopicId));
    }
    connection.append(&topic, 0, &Batch::of(["last"]));

    broker.kill_and_restart();
    let mut connection = broker.connect();
    assert_eq!(
        (0..4).flat_map(|partition| connection.read_values(&topic, partition)).collect::<Vec<_>>(),
        ["last"]
    );
}

/// A batch of exactly this many bytes.
fn batch_of_size(bytes: usize) -> Batch {
    let overhead = Batch::of([vec![0; bytes - 100]]).encode().len() - (bytes - 100);
    let batch = Batch::of([vec![0; bytes - overhead]]);
    assert_eq!(batch.encode().len(), bytes);
    batch
}

#[test]
fn the_size_limit_applies_to_the_batch_as_sent() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for (name, configs, limit) in [
        ("default", &[][..], 1_048_588),
        ("small", &[("max.message.bytes", "1000")], 1_000),
        ("large", &[("max.message.bytes", "8000000")], 8_000_000),
    ] {
        let topic = connection.create_topic(name, 1, configs);
        let too_large = batch_of_size(limit + 1);
        let refused = connection.produce(&topic, 0, &too_large);
        assert_eq!(error(refused.error_code), Some(ResponseError::MessageTooLarge), "{name}");
        assert_eq!(connection.append(&topic, 0, &batch_of_size(limit)), 0);
        assert_eq!(connection.append(&topic, 0, &too_large.compressed(Codec::Zstd)), 1);
        assert_eq!(connection.read_records(&topic, 0).len(), 2);
    }
}

#[test]
fn a_compacted_topic_needs_keys() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("table", 1, &[("cleanup.policy", "compact")]);
    for codec in Codec::ALL {
        let batch = Batch::new([Record::keyed("key", Some("x")), Record::new("no key")]).compressed(codec);
        let refused = connection.produce(&topic, 0, &batch);
        assert_eq!(error(refused.error_code), Some(ResponseError::InvalidRecord));
        assert_eq!(refused.record_errors.iter().map(|culprit| culprit.batch_index).collect::<Vec<_>>(), [1]);
    }
    assert_eq!(connection.end_offset(&topic, 0), 0);
}

#[test]
fn a_topic_with_a_codec_of_its_own_stores_every_batch_in_it() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    for target in Codec::ALL {
        let setting = if target == Codec::None { "uncompressed" } else { target.name() };
        let topic = connection.create_topic(setting, 1, &[("compression.type", setting)]);
        let values = ["a".repeat(100_000), "b".into()];
        for codec in Codec::ALL {
            connection.append(&topic, 0, &Batch::of(&values).compressed(codec));
        }
        assert_eq!(
            connection.read_batches(&topic, 0).iter().map(|batch| batch.codec).collect::<Vec<_>>(),
            [target; 5]
        );
        assert!(connection.read_values(&topic, 0).chunks(2).all(|stored| stored == values));
    }
}

#[test]
fn the_shard_does_not_read_the_disk_to_append_to_logs_that_left_the_page_cache() {
    const PARTITIONS: i32 = 100;
    let mut broker = Broker::start_with(&[("log.io.mode", "buffered")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("quiet", PARTITIONS, &[]);
    for partition in 0..PARTITIONS {
        connection.append(&topic, partition, &Batch::of(["before"]));
    }
    // Only a log that has been quiet is suspected.
    std::thread::sleep(Duration::from_millis(1100));
    (0..PARTITIONS).for_each(|partition| broker.evict("quiet", partition));
    let before = bytes_read_by_file_threads(&mut broker);
    for partition in 0..PARTITIONS {
        assert_eq!(connection.append(&topic, partition, &Batch::of(["after"])), 1);
    }
    // The kernel may keep a few pages.
    assert!(bytes_read_by_file_threads(&mut broker) - before >= PARTITIONS as u64 / 2 * 4096);
    assert_eq!(connection.read_values(&topic, 7), ["before", "after"]);
}

fn bytes_read_by_file_threads(broker: &mut Broker) -> u64 {
    let process = broker.process();
    let pool: Vec<_> = process.threads("comm").filter(|(_, name)| name.starts_with("files")).collect();
    let read = |io: &str| io.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse::<u64>().ok());
    let of_pool = process.threads("io").filter(|(id, _)| pool.iter().any(|(member, _)| member == id));
    of_pool.map(|(_, io)| read(&io).unwrap()).sum()
}
