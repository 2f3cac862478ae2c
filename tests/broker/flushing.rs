//! When logs are synced: `flush.messages`, `flush.ms` and checkpoints.

use shardlog_harness::{Batch, Broker, request, wait_until};

fn total(broker: &Broker, figure: &str) -> u64 {
    broker.metrics().sum(&format!("shardlog_shard_{figure}_total"), &[]) as u64
}

/// A broker that takes no checkpoint by the clock.
fn start() -> Broker {
    Broker::start_with(&[("log.flush.offset.checkpoint.interval.ms", "3600000")])
}

#[test]
fn flush_messages_syncs_before_the_acknowledgement_that_reaches_it() {
    let broker = start();
    let mut connection = broker.connect();
    for (name, configs, expected) in [
        ("default", &[][..], [0; 6]),
        ("each", &[("flush.messages", "1")], [1, 2, 3, 4, 5, 6]),
        ("third", &[("flush.messages", "3")], [0, 0, 1, 1, 1, 2]),
    ] {
        let topic = connection.create_topic(name, 1, configs);
        let before = total(&broker, "syncs");
        let syncs = [(); 6].map(|()| {
            connection.append(&topic, 0, &Batch::of(["x"]));
            total(&broker, "syncs") - before
        });
        assert_eq!(syncs, expected, "{name}");
    }
}

#[test]
fn requests_that_arrive_together_share_a_sync() {
    let broker = start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("flush.messages", "1")]);
    let request = request::produce(&topic, [(0, Batch::of(["x"]).encode())]);
    let (frames, replies): (Vec<_>, Vec<_>) = (0..200).map(|_| connection.frame(9, &request)).unzip();
    connection.send_bytes(&frames.concat());
    for (pending, offset) in replies.into_iter().zip(0..) {
        assert_eq!(connection.receive(pending).responses[0].partition_responses[0].base_offset, offset);
    }
    let syncs = total(&broker, "syncs");
    assert!((1..=50).contains(&syncs), "{syncs} syncs for 200 requests");
}

#[test]
fn flush_ms_syncs_a_log_that_gets_no_further_write() {
    let broker = start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[("flush.ms", "100")]);
    for round in 1..=2 {
        connection.append(&topic, 0, &Batch::of(["x"]));
        wait_until("a sync", || total(&broker, "syncs") == round);
    }
}

#[test]
fn a_restart_scans_only_what_follows_the_last_checkpoint() {
    let mut broker = start();
    let topic = broker.connect().create_topic("events", 1, &[]);
    let batch = Batch::of(["x".repeat(1_000)]);
    let append =
        |broker: &Broker, batches| (0..batches).for_each(|_| _ = broker.connect().append(&topic, 0, &batch));
    let scanned_batches =
        |broker: &Broker| total(broker, "recovery_scanned_bytes") as f64 / batch.encode().len() as f64;

    append(&broker, 10);
    broker.restart();
    assert_eq!(scanned_batches(&broker), 0.0);

    append(&broker, 3);
    broker.set("log.flush.offset.checkpoint.interval.ms", 100).kill_and_restart();
    assert_eq!(scanned_batches(&broker), 3.0);

    wait_until("a checkpoint", || total(&broker, "checkpoints") > 0);
    broker.kill_and_restart();
    assert_eq!(scanned_batches(&broker), 0.0);
    assert_eq!(broker.connect().end_offset(&topic, 0), 13);
}
