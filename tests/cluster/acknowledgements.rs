//! When a record is acknowledged and shown to consumers: the high watermark, the ISR and its minimum.

use shardlog_harness::ResponseError::{
    NotEnoughReplicas, NotEnoughReplicasAfterAppend, NotLeaderOrFollower, RequestTimedOut,
};
use shardlog_harness::{Batch, Cluster, error, request, wait_for_eq};

use crate::common::{outcome, produce, stored_values, write_to_leader_alone};

#[test]
fn a_record_is_acknowledged_and_shown_only_once_the_whole_isr_has_it() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].freeze();
    let [mut producer, mut waiting, mut reader] = [(); 3].map(|()| cluster[2].connect());
    assert_eq!(write_to_leader_alone(&cluster[2], &topic, "b"), 1);
    let ack = producer.send(&produce(&topic, "c"));
    let poll = waiting.send(&request::fetch(&topic, [(0, 1)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    wait_for_eq("the other follower's log", || stored_values(&cluster[1], &topic), ["a", "b", "c"]);

    producer.assert_waiting();
    waiting.assert_waiting();
    assert_eq!((reader.end_offset(&topic, 0), reader.read_values(&topic, 0)), (1, vec!["a".into()]));
    let beyond = reader.fetch(&topic, 0, 2);
    assert_eq!((error(beyond.error_code), beyond.high_watermark), (None, 1), "offset 2 is not out of range");
    assert!(beyond.records.unwrap_or_default().is_empty());

    cluster[3].thaw();
    assert_eq!(outcome(producer.receive(ack)), Ok(2));
    assert_eq!(stored_values(&cluster[3], &topic), ["a", "b", "c"]);
    let woken = waiting.receive(poll).responses.remove(0).partitions.remove(0);
    assert_eq!(Batch::decode_all(&woken.records.unwrap())[0].records[0].value_text(), "b");
}

#[test]
fn a_write_that_timed_out_is_kept_and_its_retry_waits_for_it() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    let batch = Batch::of(["a"]).idempotent(leader.producer_id(), 0, 0);
    let write = request::produce(&topic, [(0, batch.encode())]);
    cluster[3].freeze();
    for _ in 0..2 {
        assert_eq!(outcome(leader.call(&write.clone().with_timeout_ms(200))), Err(RequestTimedOut));
    }
    let retry = leader.send(&write);
    leader.assert_waiting();
    cluster[3].thaw();
    assert_eq!(outcome(leader.receive(retry)), Ok(0));
    assert_eq!(leader.read_values(&topic, 0), ["a"]);
}

#[test]
fn below_the_minimum_isr_nothing_is_acknowledged_or_shown() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[("min.insync.replicas", "3")]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    let mut leader = cluster[2].connect();
    cluster[3].freeze();
    let ack = leader.send(&produce(&topic, "b"));
    wait_for_eq("the leader's log", || stored_values(&cluster[2], &topic), ["a", "b"]);
    cluster[3].kill();
    assert_eq!(outcome(leader.receive(ack)), Err(NotEnoughReplicasAfterAppend));
    assert_eq!(outcome(leader.call(&produce(&topic, "refused"))), Err(NotEnoughReplicas));
    assert_eq!(write_to_leader_alone(&cluster[2], &topic, "c"), 2);
    wait_for_eq("the follower's log", || stored_values(&cluster[1], &topic), ["a", "b", "c"]);
    assert_eq!(leader.read_values(&topic, 0), ["a"]);

    cluster.heal();
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["d"])), 3);
    assert_eq!(leader.read_values(&topic, 0), ["a", "b", "c", "d"]);
}

#[test]
fn the_batches_behind_a_refused_one_get_its_error_until_it_comes_again() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    let mut leader = cluster[2].connect();
    let (known, new) = (leader.producer_id(), leader.producer_id());
    let mut send = |id, sequence: i32| {
        let batch = Batch::of([sequence.to_string()]).idempotent(id, 0, sequence);
        outcome(leader.call(&request::produce(&topic, [(0, batch.encode())])))
    };
    cluster.append(&topic, 0, &Batch::of(["a"]));
    assert_eq!(send(known, 0), Ok(1));
    cluster[3].stop();
    let plain = || outcome(cluster[2].connect().call(&produce(&topic, "b")));
    wait_for_eq("a refusal", plain, Err(NotEnoughReplicas));
    assert_eq!([send(known, 1), send(new, 0)], [Err(NotEnoughReplicas); 2]);

    cluster.heal();
    let end = cluster.append(&topic, 0, &Batch::of(["d"])) + 1;
    assert_eq!([send(known, 2), send(new, 1), send(new, 2)], [Err(NotEnoughReplicas); 3]);
    assert_eq!(
        [send(known, 1), send(known, 2), send(new, 0), send(new, 1)],
        [0, 1, 2, 3].map(|it| Ok(end + it))
    );
}

#[test]
fn lowering_the_minimum_isr_lets_a_lone_leader_go_on() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster[3].stop();
    cluster.wait_for_isr("events", 0, &[2]);
    write_to_leader_alone(&cluster[2], &topic, "a");
    cluster.configure_topic("events", &[("min.insync.replicas", "1")]);
    cluster.append(&topic, 0, &Batch::of(["b"]));
    assert_eq!(cluster.read_values(&topic, 0), ["a", "b"]);
}

#[test]
fn a_follower_that_lags_in_time_leaves_the_isr_and_comes_back() {
    let mut cluster = Cluster::start_with(&[("replica.lag.time.max.ms", "3000")]);
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].freeze();
    assert_eq!(cluster.append(&topic, 0, &Batch::of(["b"])), 1);
    cluster.wait_for_isr("events", 0, &[1, 2]);
    assert_eq!(cluster.brokers_known_to(1), [1, 2, 3], "the leader dropped it, not its lease");
    cluster[3].thaw();
    cluster.wait_until_identical("events");
}

#[test]
fn a_follower_that_lags_in_records_leaves_the_isr_and_comes_back() {
    let mut cluster =
        Cluster::start_with(&[("replica.lag.max.messages", "10"), ("replica.lag.time.max.ms", "3600000")]);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].freeze();
    let few = request::produce(&topic, [(0, Batch::of(["few"; 5]).encode())]).with_timeout_ms(2000);
    assert_eq!(outcome(cluster[2].connect().call(&few)), Err(RequestTimedOut));
    assert_eq!(cluster.placement("events", 0).isr, [2, 3]);

    assert_eq!(cluster.append(&topic, 0, &Batch::of(["many"; 20])), 6);
    cluster.wait_for_isr("events", 0, &[2]);
    assert_eq!(cluster.brokers_known_to(1), [1, 2, 3], "the leader dropped it, not its lease");
    cluster[3].thaw();
    cluster.wait_until_identical("events");
}

#[test]
fn a_leader_does_not_shrink_its_isr_while_etcd_is_away() {
    let mut cluster = Cluster::start_with(&[("replica.lag.time.max.ms", "2000")]);
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster.wait_until_in_sync("events");
    cluster.etcd.kill();
    cluster[3].freeze();
    let mut leader = cluster[2].connect();
    assert_eq!(outcome(leader.call(&produce(&topic, "b").with_timeout_ms(4000))), Err(RequestTimedOut));
    let ack = leader.send(&produce(&topic, "c"));
    cluster.etcd.launch();
    assert_eq!(outcome(leader.receive(ack)), Ok(2));
    cluster.wait_for_isr("events", 0, &[2]);
}

#[test]
fn waiting_requests_end_when_the_leader_hands_over() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 1, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].freeze();
    let [mut producer, mut consumer] = [(); 2].map(|()| cluster[2].connect());
    let ack = producer.send(&produce(&topic, "b"));
    let poll = consumer.send(&request::fetch(&topic, [(0, 1)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    wait_for_eq("the follower's log", || stored_values(&cluster[1], &topic), ["a", "b"]);
    consumer.assert_waiting();

    cluster.reassign("events", 0, &[1, 3]);
    assert_eq!(outcome(producer.receive(ack)), Err(NotLeaderOrFollower));
    assert_eq!(
        error(consumer.receive(poll).responses[0].partitions[0].error_code),
        Some(NotLeaderOrFollower)
    );
}

#[test]
fn with_flush_messages_every_replica_syncs_before_the_acknowledgement() {
    let cluster = Cluster::start_with(&[("log.flush.offset.checkpoint.interval.ms", "3600000")]);
    let syncs = || [1, 2, 3].map(|id| cluster[id].metrics().sum("shardlog_shard_syncs_total", &[]) as i64);
    let lazy = cluster.create_assigned("lazy", &[&[2, 1, 3]], &[]);
    let eager = cluster.create_assigned("eager", &[&[2, 1, 3]], &[("flush.messages", "1")]);
    cluster.append(&lazy, 0, &Batch::of(["x"]));
    assert_eq!(syncs(), [0; 3]);
    for count in 1..=10 {
        cluster.append(&eager, 0, &Batch::of(["x"]));
        assert_eq!(syncs(), [count; 3]);
    }
}
