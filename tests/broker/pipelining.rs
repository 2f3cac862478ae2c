//! Requests sent without waiting are applied and answered in order, whichever shards they reach.

use std::collections::VecDeque;

use shardlog_harness::request::{self, LATEST};
use shardlog_harness::{Batch, Broker, Codec};

const PARTITIONS: i32 = 5;

#[test]
fn a_burst_of_produce_requests_keeps_its_order() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", PARTITIONS, &[]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sent = vec![Vec::new(); PARTITIONS as usize];
    let (mut burst, mut expected) = (Vec::new(), Vec::new());
    for i in 0..1_000 {
        let partition = rng.i32(0..PARTITIONS);
        // Large batches and small ones take different paths to the log.
        let value = format!("{i},").repeat(rng.choice([1, 1, 1, 10, 30_000]).unwrap());
        let (frame, pending) =
            connection.frame(9, &request::produce(&topic, [(partition, Batch::of([&value]).encode())]));
        burst.extend(frame);
        expected.push((pending, sent[partition as usize].len() as i64));
        sent[partition as usize].push(value);
    }
    connection.send_bytes(&burst);

    for (pending, offset) in expected {
        assert_eq!(connection.receive(pending).responses[0].partition_responses[0].base_offset, offset);
    }
    assert!((0..PARTITIONS).map(|partition| connection.read_values(&topic, partition)).eq(sent));
}

#[test]
fn a_batch_that_is_slow_to_check_is_not_overtaken() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let id = connection.producer_id();
    let (mut burst, mut replies) = (Vec::new(), Vec::new());
    for sequence in 0..12 {
        let size = if sequence % 3 == 0 { 6_000_000 } else { 1 };
        let batch = Batch::of([vec![0; size]]).compressed(Codec::Zstd).idempotent(id, 0, sequence).encode();
        let (frame, pending) =
            connection.frame(9, &request::produce(&topic, [(0, batch.clone()), (1, batch)]));
        burst.extend(frame);
        replies.push(pending);
    }
    connection.send_bytes(&burst);

    for (pending, offset) in replies.into_iter().zip(0..) {
        let results = connection.receive(pending).responses.remove(0).partition_responses;
        assert_eq!(results.iter().map(|result| result.base_offset).collect::<Vec<_>>(), [offset; 2]);
    }
}

#[test]
fn a_request_sees_the_writes_sent_before_it_and_none_sent_after() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", PARTITIONS, &[]);
    let (mut burst, mut rounds) = (Vec::new(), Vec::new());
    for partition in (0..PARTITIONS).cycle().take(100) {
        let write = connection.frame(9, &request::produce(&topic, [(partition, Batch::of(["x"]).encode())]));
        let list = connection.frame(7, &request::list_offsets(&topic, [(partition, LATEST)]));
        let fetch = connection.frame(12, &request::fetch(&topic, [(partition, 0)]));
        burst.extend([write.0, list.0, fetch.0].concat());
        rounds.push((write.1, list.1, fetch.1));
    }
    connection.send_bytes(&burst);

    for (write, list, fetch) in rounds {
        let end = connection.receive(write).responses[0].partition_responses[0].base_offset + 1;
        assert_eq!(connection.receive(list).topics[0].partitions[0].offset, end);
        assert_eq!(connection.receive(fetch).responses[0].partitions[0].high_watermark, end);
    }
}

#[test]
fn a_waiting_fetch_holds_back_the_replies_behind_it() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let fetch =
        connection.send(&request::fetch(&topic, [(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    let write = connection.send(&request::produce(&topic, [(1, Batch::of(["x"]).encode())]));
    connection.assert_waiting();
    broker.connect().append(&topic, 0, &Batch::of(["wake"]));
    assert_eq!(connection.receive(fetch).responses[0].partitions[0].high_watermark, 1);
    assert_eq!(connection.receive(write).responses[0].partition_responses[0].base_offset, 0);
}

#[test]
fn concurrent_producers_each_find_their_records_at_the_acknowledged_offsets() {
    let broker = Broker::start();
    let topic = broker.connect().create_topic("events", PARTITIONS, &[]);
    let produce = |producer: usize| {
        let mut connection = broker.connect();
        let (mut in_flight, mut acknowledged) = (VecDeque::new(), Vec::new());
        for i in 0..305 {
            if i < 300 {
                let value = format!("{producer}-{i}");
                let batches = (0..PARTITIONS).map(|partition| (partition, Batch::of([&value]).encode()));
                in_flight.push_back((connection.send(&request::produce(&topic, batches)), value));
            }
            if i >= 5 {
                let (pending, value) = in_flight.pop_front().unwrap();
                let results = connection.receive(pending).responses.remove(0).partition_responses;
                acknowledged
                    .extend(results.iter().map(|result| (result.index, result.base_offset, value.clone())));
            }
        }
        acknowledged
    };
    let mut acknowledged: Vec<_> = std::thread::scope(|scope| {
        let producers: Vec<_> = (0..6).map(|producer| scope.spawn(move || produce(producer))).collect();
        producers.into_iter().flat_map(|producer| producer.join().unwrap()).collect()
    });

    acknowledged.sort();
    let mut connection = broker.connect();
    let stored = (0..PARTITIONS).flat_map(|partition| {
        connection
            .read_records(&topic, partition)
            .into_iter()
            .map(move |r| (partition, r.offset, r.value_text()))
    });
    assert!(stored.eq(acknowledged));
}
