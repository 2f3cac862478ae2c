//! Well-formed requests that ask for far more than they cost to send.

use shardlog_harness::{Batch, Broker, Codec, Record, request, wait_until};

fn peak_mib(broker: &mut Broker) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process().id())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn batches_that_grow_when_stored_keep_their_order_and_do_not_pile_up() {
    let mut broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic(
        "grows",
        1,
        &[("compression.type", "uncompressed"), ("segment.bytes", "8000000")],
    );
    let tiny = Batch::new([Record::new(vec![0; 1_000_000])]).compressed(Codec::Zstd).encode();
    let response = connection.call(&request::produce(&topic, vec![(0, tiny); 400]));
    let offsets = response.responses[0].partition_responses.iter().map(|partition| partition.base_offset);
    assert!(offsets.eq(0..400));
    let peak = peak_mib(&mut broker);
    assert!(peak < 200, "{peak} MiB to store 400 MB");
}

#[test]
fn a_long_poll_with_a_flood_behind_it_does_not_outlive_its_client() {
    let broker = Broker::start();
    let topic = broker.connect().create_topic("idle", 1, &[]);
    let mut connection = broker.connect();
    _ = connection.send(&request::fetch(&topic, [(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    connection.send_bytes(&[&1_000_000i32.to_be_bytes()[..], &[0; 100_000]].concat());
    drop(connection);
    wait_until("the connection is closed", || broker.metrics().sum("shardlog_shard_connections", &[]) == 0.0);
}

#[test]
fn a_large_fetch_does_not_wait_for_the_memory_that_producers_hold() {
    let broker = Broker::start_with(&[("shard.count", "1"), ("queued.max.request.bytes", "1000000")]);
    let (mut producer, mut fetcher) = (broker.connect(), broker.connect());
    let topic = producer.create_topic("busy", 1, &[]);
    let write = request::produce(&topic, [(0, Batch::of([vec![0; 900_000]]).encode())]);
    let (frame, pending) = producer.frame(9, &write);
    let (most, rest) = frame.split_at(800_000);
    producer.send_bytes(most);
    wait_until("it has arrived", || broker.metrics().sum("shardlog_shard_received_bytes_total", &[]) >= 8e5);

    let reply = fetcher.call(&request::fetch(&topic, (0..10_000).map(|partition| (partition, 0))));
    assert_eq!(reply.responses[0].partitions.len(), 10_000);
    // Had the fetch waited, it would have been until this frame was given up.
    producer.send_bytes(rest);
    assert_eq!(producer.receive(pending).responses[0].partition_responses[0].error_code, 0);
}
