//! Dropping old records: by time, by size and by DeleteRecords.

use shardlog_harness::ResponseError::{self, OffsetOutOfRange, PolicyViolation, UnknownTopicOrPartition};
use shardlog_harness::messages::DeleteRecordsRequest;
use shardlog_harness::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use shardlog_harness::{Batch, Broker, Connection, Record, Topic, error, now_ms, request, text, wait_until};

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

fn eager_broker() -> Broker {
    Broker::start_with(&[
        ("log.initial.task.delay.ms", "0"),
        ("log.retention.check.interval.ms", "50"),
        ("log.segment.delete.delay.ms", "0"),
    ])
}

/// Three of these fill a small segment.
fn large(timestamp: i64) -> Batch {
    Batch::new([Record::new(vec![b'x'; 300_000]).at(timestamp)])
}

fn segments(broker: &Broker, topic: &Topic) -> Vec<i64> {
    let files = broker.partition_files(&topic.name, 0, "log");
    files.iter().map(|file| file.file_stem().unwrap().to_str().unwrap().parse().unwrap()).collect()
}

fn delete_records(
    connection: &mut Connection,
    topic: &Topic,
    partition: i32,
    offset: i64,
) -> Result<i64, ResponseError> {
    let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    let response = connection.call(&DeleteRecordsRequest::default().with_topics(vec![topic]));
    let result = &response.topics[0].partitions[0];
    error(result.error_code).map_or(Ok(result.low_watermark), Err)
}

#[test]
fn wholly_expired_segments_go_and_their_files_with_them() {
    let mut broker = eager_broker();
    let mut connection = broker.connect();
    let topic = connection.create_topic("aged", 1, &[SMALL_SEGMENTS]);
    let kept = connection.create_topic("kept", 1, &[SMALL_SEGMENTS, ("retention.ms", "-1")]);
    for timestamp in [now_ms() - 7_200_000; 6].into_iter().chain([now_ms(); 4]) {
        connection.append(&topic, 0, &large(timestamp));
        connection.append(&kept, 0, &large(timestamp));
    }
    broker.set("log.retention.hours", 1).restart();
    let mut connection = broker.connect();
    wait_until("the old records are gone", || connection.start_offset(&topic, 0) == 6);
    wait_until("their files are gone", || {
        segments(&broker, &topic) == [6, 9] && broker.partition_files("aged", 0, "deleted").is_empty()
    });
    assert_eq!(error(connection.fetch(&topic, 0, 5).error_code), Some(OffsetOutOfRange));
    assert_eq!(connection.read_records(&topic, 0).len(), 4);
    assert_eq!(segments(&broker, &kept), [0, 3, 6, 9]);
}

#[test]
fn a_log_that_expires_altogether_keeps_its_offsets_and_producers_through_a_crash() {
    let mut broker = eager_broker();
    let mut connection = broker.connect();
    let topic = connection.create_topic("brief", 1, &[("retention.ms", "1")]);
    let producer = connection.producer_id();
    let sent = Batch::of(["a", "b"]).idempotent(producer, 0, 0);
    connection.append(&topic, 0, &sent);
    wait_until("the active segment is gone", || segments(&broker, &topic) == [2]);

    broker.kill_and_restart();
    let mut connection = broker.connect();
    assert_eq!((connection.start_offset(&topic, 0), connection.end_offset(&topic, 0)), (2, 2));
    assert_eq!(connection.append(&topic, 0, &sent), 0, "a retry is still known");
    assert_eq!(connection.append(&topic, 0, &Batch::of(["c"]).idempotent(producer, 0, 2)), 2);
}

#[test]
fn a_segment_goes_by_size_only_if_enough_is_left() {
    let broker = eager_broker();
    let mut connection = broker.connect();
    let topic = connection.create_topic("sized", 1, &[SMALL_SEGMENTS, ("retention.bytes", "1500000")]);
    (0..13).for_each(|_| _ = connection.append(&topic, 0, &large(now_ms())));
    wait_until("the oldest are gone", || segments(&broker, &topic) == [6, 9, 12]);
    assert_eq!(connection.start_offset(&topic, 0), 6);
}

#[test]
fn deleted_records_stay_deleted_after_a_crash() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("trimmed", 1, &[]);
    let compacted = connection.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    connection.append(&topic, 0, &Batch::new((0..10).map(|time| Record::new("x").at(time))));
    let outcomes = [4, 2, 11, -2].map(|offset| delete_records(&mut connection, &topic, 0, offset));
    assert_eq!(outcomes, [Ok(4), Ok(4), Err(OffsetOutOfRange), Err(OffsetOutOfRange)]);
    assert_eq!(delete_records(&mut connection, &topic, 1, 0), Err(UnknownTopicOrPartition));
    assert_eq!(delete_records(&mut connection, &compacted, 0, 0), Err(PolicyViolation));

    broker.kill_and_restart();
    let mut connection = broker.connect();
    assert_eq!((connection.start_offset(&topic, 0), connection.offset_at(&topic, 0, 0)), (4, 4));
    assert_eq!(error(connection.fetch(&topic, 0, 3).error_code), Some(OffsetOutOfRange));
    assert_eq!(delete_records(&mut connection, &topic, 0, -1), Ok(10));
    assert_eq!(connection.append(&topic, 0, &Batch::of(["next"])), 10);
    assert_eq!(connection.read_values(&topic, 0), ["next"]);
}

#[test]
fn a_fetch_in_flight_outlives_its_segment() {
    let broker = eager_broker();
    let (mut reader, mut admin) = (broker.connect(), broker.connect());
    let topic = admin.create_topic("read", 1, &[]);
    (0..100).for_each(|_| _ = admin.append(&topic, 0, &large(now_ms())));

    // Far more than the sockets' buffers hold, so the broker is still sending it.
    let mut fetch = request::fetch(&topic, [(0, 0)]).with_max_bytes(40 << 20);
    fetch.topics[0].partitions[0].partition_max_bytes = 40 << 20;
    let pending = reader.send(&fetch);
    reader.wait_for_first_byte();
    assert_eq!(delete_records(&mut admin, &topic, 0, -1), Ok(100));
    assert_eq!(segments(&broker, &topic), [100]);

    let records = reader.receive(pending).responses[0].partitions[0].records.clone().unwrap();
    assert_eq!(Batch::decode_all(&records).len(), if broker.is_direct() { 3 } else { 100 });
    wait_until("the file is gone", || broker.partition_files("read", 0, "deleted").is_empty());
}
