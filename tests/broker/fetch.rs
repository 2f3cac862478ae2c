//! What one fetch returns: whole batches, within its limits, from memory or from disk.

use std::fs::{File, FileTimes};
use std::time::UNIX_EPOCH;

use shardlog_harness::messages::FetchResponse;
use shardlog_harness::{Batch, Broker, Connection, ResponseError, Topic, error, request};

/// The base offsets of the batches in each partition of a reply.
fn offsets(reply: &FetchResponse) -> Vec<Vec<i64>> {
    let batches =
        reply.responses[0].partitions.iter().map(|p| Batch::decode_all(p.records.as_ref().unwrap()));
    batches.map(|batches| batches.iter().map(|batch| batch.base_offset).collect()).collect()
}

/// Three partitions, each with three batches of one record, and the size of such a batch.
fn three_by_three(connection: &mut Connection, value_bytes: usize) -> (Topic, i32) {
    let topic = connection.create_topic(&format!("of-{value_bytes}"), 3, &[]);
    let batch = Batch::of([vec![7; value_bytes]]);
    for i in 0..9 {
        connection.append(&topic, i % 3, &batch);
    }
    (topic, batch.encode().len() as i32)
}

#[test]
fn a_fetch_starts_with_the_batch_that_holds_its_offset() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    for _ in 0..300 {
        connection.append(&topic, 0, &Batch::of(["a".repeat(50), "b".into(), "c".into()]));
    }
    for offset in 0..900 {
        let found = offsets(&connection.call(&request::fetch(&topic, [(0, offset)]).with_max_bytes(1)));
        assert_eq!(found, [[offset / 3 * 3]]);
    }
}

#[test]
fn only_an_offset_outside_the_log_is_out_of_range() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let (topic, _) = three_by_three(&mut connection, 10);
    let at_end = connection.fetch(&topic, 0, 3);
    assert_eq!((at_end.error_code, at_end.high_watermark, at_end.log_start_offset), (0, 3, 0));
    assert_eq!(at_end.records.unwrap().len(), 0);
    for offset in [4, -1, i64::MAX, i64::MIN] {
        assert_eq!(
            error(connection.fetch(&topic, 0, offset).error_code),
            Some(ResponseError::OffsetOutOfRange)
        );
    }
    assert_eq!(
        error(connection.fetch(&topic, 3, 0).error_code),
        Some(ResponseError::UnknownTopicOrPartition)
    );
}

#[test]
fn a_leader_epoch_from_the_future_is_refused() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let (topic, _) = three_by_three(&mut connection, 10);
    let epoch = connection.metadata(&topic.name).partitions[0].leader_epoch;
    for (claimed, expected) in
        [(-1, None), (epoch, None), (epoch + 1, Some(ResponseError::UnknownLeaderEpoch))]
    {
        let mut request = request::fetch(&topic, [(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = claimed;
        assert_eq!(error(connection.call(&request).responses[0].partitions[0].error_code), expected);
    }
}

#[test]
fn the_limits_are_spent_in_request_order_and_the_first_batch_always_fits() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    // Small batches are copied into the reply, large ones are sent from the file.
    for value_bytes in [100, 100_000] {
        let (topic, size) = three_by_three(&mut connection, value_bytes);
        let mut fetch = |positions: [(i32, i64); 3], max_bytes, partition_max_bytes| {
            let mut request = request::fetch(&topic, positions).with_max_bytes(max_bytes);
            request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = partition_max_bytes);
            offsets(&connection.call(&request))
        };
        let (starts, any) = ([(2, 0), (0, 0), (1, 0)], i32::MAX);
        assert_eq!(fetch(starts, any, any), [[0, 1, 2]; 3]);
        assert_eq!(fetch(starts, any, size * 2), [[0, 1]; 3]);
        assert_eq!(fetch(starts, any, size * 2 - 1), [[0]; 3]);
        assert_eq!(fetch(starts, size * 4, any), [vec![0, 1, 2], vec![0], vec![]]);
        assert_eq!(fetch(starts, 1, any), [vec![0], vec![], vec![]]);
        assert_eq!(fetch(starts, any, 1), [vec![0], vec![], vec![]]);
        assert_eq!(fetch([(2, 3), (0, 1), (1, 0)], 0, 0), [vec![], vec![1], vec![]]);
    }
}

/// Writes about 24 MB over several segments, each value different from the rest.
fn backlog(connection: &mut Connection) -> (Topic, Vec<String>) {
    let topic = connection.create_topic("backlog", 1, &[("segment.bytes", "8000000")]);
    let values: Vec<_> = (0..240).map(|i| format!("{i:010}").repeat(10_000)).collect();
    for value in &values {
        connection.append(&topic, 0, &Batch::of([value]));
    }
    (topic, values)
}

#[test]
fn records_that_left_the_page_cache_are_read_from_disk() {
    let mut broker = Broker::start_with(&[("log.io.cache.bytes", "2000000")]);
    let (topic, values) = backlog(&mut broker.connect());
    for step in [|_: &mut Broker| (), Broker::restart] {
        step(&mut broker);
        broker.evict("backlog", 0);
        let mut connection = broker.connect();
        assert_eq!(offsets(&connection.call(&request::fetch(&topic, [(0, 123)]).with_max_bytes(1))), [[123]]);
        assert!(connection.read_values(&topic, 0) == values);
        assert!(broker.metrics().sum("shardlog_shard_cold_reads_total", &[]) > 0.0);
    }
}

#[test]
fn a_consumer_that_stops_reading_stalls_no_one_and_loses_nothing() {
    let broker = Broker::start_with(&[("shard.count", "1")]);
    let (mut stalled, mut other) = (broker.connect(), broker.connect());
    let (topic, values) = backlog(&mut other);
    let mut request = request::fetch(&topic, [(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = 5_000_000;
    // Far more than the sockets' buffers hold.
    let (fetches, batches) = if broker.is_direct() { (40, 10) } else { (8, 49) };
    let pending: Vec<_> = (0..fetches).map(|_| stalled.send(&request)).collect();

    assert!(other.read_values(&topic, 0) == values);
    assert_eq!(other.append(&topic, 0, &Batch::of(["more"])), 240);
    for pending in pending {
        assert_eq!(offsets(&stalled.receive(pending)), [Vec::from_iter(0..batches)]);
    }
}

#[test]
fn a_consumer_may_hang_up_in_the_middle_of_a_reply() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let (topic, values) = backlog(&mut connection);
    for _ in 0..20 {
        let mut quitter = broker.connect();
        let mut pending: Vec<_> = (0..10).map(|_| quitter.send(&request::fetch(&topic, [(0, 0)]))).collect();
        quitter.receive(pending.remove(0));
    }
    assert!(connection.read_values(&topic, 0) == values);
}

#[test]
fn a_fetch_leaves_the_access_time_of_a_new_or_reopened_segment_alone() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("events", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["x"]));
    for is_reopened in [false, true] {
        if is_reopened {
            broker.restart();
        }
        let segment = File::open(&broker.partition_files("events", 0, "log")[0]).unwrap();
        segment.set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
        assert_eq!(broker.connect().read_values(&topic, 0), ["x"]);
        assert_eq!(segment.metadata().unwrap().accessed().unwrap(), UNIX_EPOCH);
    }
}
