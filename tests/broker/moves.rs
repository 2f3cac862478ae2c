//! A live partition changes shard, and no client can tell.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use shardlog_harness::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use shardlog_harness::messages::{DeleteRecordsRequest, DescribeLogDirsRequest};
use shardlog_harness::{
    Batch, Broker, Connection, Record, Topic, error, records_in, request, text, wait_for_eq, wait_until,
};

const PARTITIONS: i32 = 4;

fn start(more: &[(&str, &str)]) -> Broker {
    Broker::start_with(&[&[("shard.count", "3"), ("shard.balance", "off")], more].concat())
}

/// Lowers a flag however its scope ends, so that a failure does not leave other threads running.
struct Lower<'a>(&'a AtomicBool);

impl Drop for Lower<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// It is told whether partitions are still being moved.
type Client<'a, T> = &'a (dyn Fn(&dyn Fn() -> bool) -> T + Sync);

/// Runs `clients` while each of the topic's partitions moves `rounds` times.
pub fn while_moving<T: Send>(broker: &Broker, topic: &str, rounds: usize, clients: &[Client<T>]) -> Vec<T> {
    let moving = &AtomicBool::new(true);
    thread::scope(|scope| {
        let lower = Lower(moving);
        let goes_on = move || moving.load(Ordering::Relaxed);
        let clients: Vec<_> = clients.iter().map(|client| scope.spawn(move || client(&goes_on))).collect();
        (0..rounds).for_each(|_| broker.rotate(topic));
        drop(lower);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

/// Sends `<name> <number>` to every partition, with many requests in flight. Returns how many each got.
fn produce(address: &str, topic: &Topic, name: &str, goes_on: &dyn Fn() -> bool) -> i32 {
    let mut connection = Connection::open(address);
    let (id, mut in_flight, mut sent) = (connection.producer_id(), VecDeque::new(), 0);
    loop {
        while in_flight.len() < 24 && goes_on() {
            let batch = Batch::of([format!("{name} {sent}")]).idempotent(id, 0, sent).encode();
            let requests =
                (0..PARTITIONS).map(|partition| request::produce(topic, [(partition, batch.clone())]));
            in_flight.extend(requests.map(|request| connection.send(&request)));
            sent += 1;
        }
        let Some(pending) = in_flight.pop_front() else { return sent };
        assert_eq!(error(connection.receive(pending).responses[0].partition_responses[0].error_code), None);
    }
}

/// Long-polls every partition, and checks that each producer's records come in order.
fn consume(address: &str, topic: &Topic, goes_on: &dyn Fn() -> bool) -> i32 {
    let mut connection = Connection::open(address);
    let (mut offsets, mut due) = ([0; PARTITIONS as usize], std::collections::HashMap::new());
    while goes_on() {
        let poll = request::fetch(topic, (0..).zip(offsets)).with_min_bytes(1).with_max_wait_ms(500);
        for part in connection.call(&poll).responses.remove(0).partitions {
            assert_eq!(error(part.error_code), None);
            for record in records_in(&Batch::decode_all(&part.records.unwrap_or_default())) {
                let (value, offset) = (record.value_text(), &mut offsets[part.partition_index as usize]);
                let (name, number) = value.split_once(' ').unwrap();
                let due = due.entry((name.to_owned(), part.partition_index)).or_insert(0);
                assert_eq!((record.offset, number), (*offset, &*due.to_string()));
                (*offset, *due) = (*offset + 1, *due + 1);
            }
        }
    }
    0
}

fn look_up(address: &str, topic: &Topic, goes_on: &dyn Fn() -> bool) -> i32 {
    let (mut connection, mut end) = (Connection::open(address), 0);
    while goes_on() {
        let before = std::mem::replace(&mut end, connection.end_offset(topic, 0));
        assert!(end >= before && connection.offset_at(topic, 1, 0) <= 0);
        let logs = connection.call(&DescribeLogDirsRequest::default().with_topics(None));
        assert_eq!(logs.results[0].topics[0].partitions.len(), PARTITIONS as usize);
    }
    0
}

fn nothing_is_lost_repeated_or_reordered(settings: &[(&str, &str)], configs: &[(&str, &str)], rounds: usize) {
    let mut broker = start(settings);
    let (address, topic) = (broker.address(), broker.connect().create_topic("events", PARTITIONS, configs));
    let counts = while_moving(
        &broker,
        "events",
        rounds,
        &[
            &|goes_on| produce(&address, &topic, "a", goes_on),
            &|goes_on| produce(&address, &topic, "b", goes_on),
            &|goes_on| produce(&address, &topic, "c", goes_on),
            &|goes_on| consume(&address, &topic, goes_on),
            &|goes_on| look_up(&address, &topic, goes_on),
        ],
    );
    let metrics = broker.metrics();
    assert_eq!(
        metrics.sum("shardlog_shard_partitions_moved_total", &[]),
        (rounds * PARTITIONS as usize) as f64
    );
    assert_eq!(metrics.sum("shardlog_shard_queued_append_bytes", &[]), 0.0);

    broker.restart();
    for partition in 0..PARTITIONS {
        let values = broker.connect().read_values(&topic, partition);
        for (name, &count) in ["a", "b", "c"].into_iter().zip(&counts) {
            let own = values.iter().filter(|value| value.starts_with(name)).cloned();
            assert!(count > 0 && own.eq((0..count).map(|number| format!("{name} {number}"))));
        }
    }
}

#[test]
fn hundreds_of_moves_under_idempotent_producers_and_long_polls() {
    nothing_is_lost_repeated_or_reordered(&[], &[], 75);
}

#[test]
fn moves_amid_syncs_rolls_and_checkpoints() {
    let checkpoints = [("log.flush.offset.checkpoint.interval.ms", "30")];
    nothing_is_lost_repeated_or_reordered(&checkpoints, &[("flush.messages", "1"), ("segment.ms", "50")], 20);
}

#[test]
fn moves_amid_batches_that_another_thread_compresses() {
    nothing_is_lost_repeated_or_reordered(
        &[],
        &[("compression.type", "gzip"), ("compression.gzip.level", "9")],
        20,
    );
}

#[test]
fn a_waiting_fetch_and_the_producers_state_go_along() {
    let broker = start(&[]);
    let [mut producer, mut consumer] = [broker.connect(), broker.connect()];
    let (topic, id) = (producer.create_topic("events", 1, &[]), producer.producer_id());
    let batch = |sequence| Batch::of(["x"]).idempotent(id, 0, sequence);
    assert_eq!(producer.append(&topic, 0, &batch(0)), 0);
    let poll = consumer.send(&request::fetch(&topic, [(0, 1)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    for _ in 0..4 {
        broker.rotate("events");
        let home = broker.homes("events")[0].to_string();
        let waiting = || broker.metrics().sum("shardlog_shard_waiting_fetches", &[("shard", &home)]);
        wait_for_eq("the fetches that wait on the new shard", waiting, 1.0);
    }
    consumer.assert_waiting();
    assert_eq!([0, 1].map(|sequence| producer.append(&topic, 0, &batch(sequence))), [0, 1]);
    assert_eq!(consumer.receive(poll).responses[0].partitions[0].high_watermark, 2);
}

#[test]
fn dirty_bytes_and_the_flush_timer_go_along() {
    let broker = start(&[]);
    let of = |name: &str, shard: usize| broker.metrics().sum(name, &[("shard", &shard.to_string())]);
    let mut connection = broker.connect();
    let lazy = connection.create_topic("lazy", 1, &[]);
    connection.append(&lazy, 0, &Batch::of(["x"]));
    broker.rotate("lazy");
    let dirty = "shardlog_shard_dirty_bytes";
    assert_eq!(of(dirty, broker.homes("lazy")[0]), broker.metrics().sum(dirty, &[]));
    connection.delete_topic("lazy");

    let timed = connection.create_topic("timed", 1, &[("flush.ms", "300")]);
    for round in 1..=3 {
        connection.append(&timed, 0, &Batch::of(["x"]));
        broker.rotate("timed");
        wait_until("a sync", || broker.metrics().sum("shardlog_shard_syncs_total", &[]) >= f64::from(round));
        wait_for_eq("the dirty bytes", || broker.metrics().sum(dirty, &[]), 0.0);
    }
}

#[test]
fn trimming_and_compaction_go_on_across_moves() {
    let broker = start(&[("log.cleaner.backoff.ms", "10")]);
    let configs = [("cleanup.policy", "compact,delete"), ("max.compaction.lag.ms", "20")];
    let (address, topic) = (broker.address(), broker.connect().create_topic("table", 1, &configs));
    let client = |goes_on: &dyn Fn() -> bool| {
        let (mut connection, mut last) = (Connection::open(&address), -1);
        while goes_on() || last < 0 {
            last = connection.append(&topic, 0, &Batch::new([Record::keyed("key", Some("value"))]));
            let partition = DeleteRecordsPartition::default().with_offset(last / 2);
            let topics =
                vec![DeleteRecordsTopic::default().with_name(text("table")).with_partitions(vec![partition])];
            let reply =
                connection.call(&DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(60_000));
            assert_eq!(error(reply.topics[0].partitions[0].error_code), None);
        }
        last
    };
    let last = while_moving(&broker, "table", 40, &[&client])[0];
    let offsets =
        || Vec::from_iter(broker.connect().read_records(&topic, 0).iter().map(|record| record.offset));
    wait_for_eq("what compaction leaves", offsets, [last]);
}

#[test]
fn topics_come_and_go_and_the_broker_stops_while_partitions_move() {
    let mut broker = start(&[]);
    let (address, kept) = (broker.address(), broker.connect().create_topic("kept", 2, &[]));
    let churn = |goes_on: &dyn Fn() -> bool| {
        let mut connection = Connection::open(&address);
        while goes_on() {
            let brief = connection.create_topic("brief", 1, &[]);
            [&brief, &kept].into_iter().for_each(|topic| _ = connection.append(topic, 0, &Batch::of(["x"])));
            connection.delete_topic("brief");
        }
    };
    let chase = |goes_on: &dyn Fn() -> bool| {
        for shard in (0..3).cycle().take_while(|_| goes_on()) {
            let wish = json!({ "topic": "brief", "partition": 0, "shard": shard });
            let reply = broker.http_post("/api/shards/move", &[], &wish.to_string());
            assert!([200, 404, 409].contains(&reply.status), "{reply:?}");
        }
    };
    while_moving(&broker, "kept", 40, &[&churn, &chase]);

    let (written, http) = (broker.connect().end_offset(&kept, 0), broker.http_address());
    let moves_to = |shard: &&str| {
        let command = ["shards", "move", "kept", "0", shard, "--http", &http];
        shardlog_harness::run(shardlog_harness::shardlog().args(command), "").status.success()
    };
    thread::scope(|scope| {
        let home = broker.homes("kept")[0];
        scope.spawn(|| ["0", "1", "2"].into_iter().cycle().take_while(moves_to).count());
        wait_until("a move", || broker.homes("kept")[0] != home);
        broker.stop();
    });
    broker.launch();
    assert_eq!(broker.connect().end_offset(&kept, 0), written);
}
