//! A fetch waits for `min_bytes`, and wakes when they arrive on any shard.
//!
//! The fetches here ask to wait for longer than the harness does, so a reply proves a wake-up.

use std::time::{Duration, Instant};

use shardlog_harness::messages::{FetchRequest, FetchResponse};
use shardlog_harness::{Batch, Broker, ResponseError, Topic, error, request};

const PARTITIONS: i32 = 6;

fn long_poll(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>, min_bytes: i32) -> FetchRequest {
    request::fetch(topic, positions).with_min_bytes(min_bytes).with_max_wait_ms(i32::MAX)
}

fn partitions_with_records(reply: &FetchResponse) -> Vec<i32> {
    let partitions = reply.responses[0].partitions.iter();
    partitions.filter(|p| !p.records.as_ref().unwrap().is_empty()).map(|p| p.partition_index).collect()
}

#[test]
fn a_record_in_any_partition_wakes_every_waiting_consumer() {
    let broker = Broker::start();
    let mut producer = broker.connect();
    let topic = producer.create_topic("events", PARTITIONS, &[]);
    let mut consumers: Vec<_> = (0..4).map(|_| broker.connect()).collect();
    for written in 0..PARTITIONS {
        let request = long_poll(&topic, (0..PARTITIONS).map(|p| (p, i64::from(p < written))), 1);
        let pending: Vec<_> = consumers.iter_mut().map(|consumer| consumer.send(&request)).collect();
        consumers[0].assert_waiting();
        producer.append(&topic, written, &Batch::of(["x"]));
        for (consumer, pending) in consumers.iter_mut().zip(pending) {
            assert_eq!(partitions_with_records(&consumer.receive(pending)), [written]);
        }
    }
}

#[test]
fn a_record_that_races_with_the_fetch_is_never_missed() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    let topic = producer.create_topic("events", PARTITIONS, &[]);
    let mut ends = [0; PARTITIONS as usize];
    for partition in (0..PARTITIONS).cycle().take(3_000) {
        let write = producer.send(&request::produce(&topic, [(partition, Batch::of(["x"]).encode())]));
        assert_eq!(
            partitions_with_records(&consumer.call(&long_poll(&topic, (0..).zip(ends), 1))),
            [partition]
        );
        producer.receive(write);
        ends[partition as usize] += 1;
    }
}

#[test]
fn min_bytes_is_the_sum_over_all_partitions() {
    let broker = Broker::start();
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    let topic = producer.create_topic("events", 3, &[]);
    let batch = Batch::of(["x".repeat(1_000)]);
    producer.append(&topic, 0, &batch);

    let pending =
        consumer.send(&long_poll(&topic, [(0, 0), (1, 0), (2, 0)], 3 * batch.encode().len() as i32));
    for partition in [1, 2] {
        consumer.assert_waiting();
        producer.append(&topic, partition, &batch);
    }
    assert_eq!(partitions_with_records(&consumer.receive(pending)), [0, 1, 2]);
}

#[test]
fn at_max_wait_a_fetch_returns_what_there_is() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    connection.append(&topic, 1, &Batch::of(["x"]));
    let started = Instant::now();
    let reply = connection.call(&long_poll(&topic, [(0, 0), (1, 0)], 1_000_000).with_max_wait_ms(300));
    assert!(started.elapsed() >= Duration::from_millis(290));
    assert_eq!(partitions_with_records(&reply), [1]);
}

#[test]
fn an_error_ends_the_wait() {
    let broker = Broker::start();
    let (mut admin, mut consumer) = (broker.connect(), broker.connect());
    let topic = admin.create_topic("events", 2, &[]);
    let reply = consumer.call(&long_poll(&topic, [(0, 0), (1, 99)], 1));
    assert_eq!(error(reply.responses[0].partitions[1].error_code), Some(ResponseError::OffsetOutOfRange));

    let pending = consumer.send(&long_poll(&topic, [(0, 0), (1, 0)], 1));
    consumer.assert_waiting();
    admin.delete_topic("events");
    let partitions = consumer.receive(pending).responses.remove(0).partitions;
    assert!(partitions.iter().any(|p| error(p.error_code).is_some_and(|error| error.is_retriable())));
}

#[test]
fn a_waiting_fetch_does_not_hold_up_a_stop() {
    let mut broker = Broker::start();
    let mut consumer = broker.connect();
    let topic = consumer.create_topic("events", PARTITIONS, &[]);
    let _parked = consumer.send(&long_poll(&topic, (0..PARTITIONS).map(|partition| (partition, 0)), 1));
    consumer.assert_waiting();
    broker.stop();
}
