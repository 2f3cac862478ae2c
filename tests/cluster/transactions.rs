//! Transactions whose partitions change hands, and whose replicas fall behind.

use shardlog_harness::ResponseError::{NotEnoughReplicas, NotLeaderOrFollower, OutOfOrderSequenceNumber};
use shardlog_harness::messages::FindCoordinatorRequest;
use shardlog_harness::raw::{Transactor, transactional};
use shardlog_harness::{
    Batch, Broker, Cluster, ResponseError, Topic, error, request, text, wait_for, wait_for_eq, wait_until,
};

use crate::common::{SHORT_LEASE, outcome, produce};

/// The coordinator of the transactional id `id`, and the other two brokers.
fn roles(cluster: &Cluster) -> [i32; 3] {
    let request = FindCoordinatorRequest::default().with_key(text("id")).with_key_type(1);
    let coordinator = wait_for("a coordinator", || {
        let reply = cluster.connect().call_at(3, &request);
        error(reply.error_code).is_none().then_some(reply.node_id.0)
    });
    let mut ids = cluster.ids();
    ids.sort_by_key(|&id| id != coordinator);
    ids.try_into().unwrap()
}

fn committed(cluster: &Cluster, topic: &Topic) -> Vec<String> {
    let records = cluster.read_committed(topic, 0);
    records.iter().map(|it| String::from_utf8_lossy(it.value.as_ref().unwrap()).into()).collect()
}

/// Writes one record as before KIP-890.
fn write(broker: &Broker, topic: &Topic, producer: &Transactor, sequence: i32) -> Result<i64, ResponseError> {
    let batch = transactional(&[0], producer.producer_id, producer.epoch, sequence);
    let request = request::produce(topic, [(0, batch.encode())]).with_transactional_id(Some(text("id")));
    outcome(broker.connect().call_at(10, &request))
}

/// Its sequence 0 has been stored, as librdkafka may not know when it aborts.
fn producer_with_a_stored_batch(cluster: &Cluster, topic: &Topic, coordinator: i32) -> Transactor {
    let mut producer = Transactor::start(&cluster[coordinator].address(), "id", "t");
    producer.add_partition();
    wait_for_eq("a write", || write(&cluster[cluster.leader("t", 0)], topic, &producer, 0), Ok(0));
    producer
}

#[test]
fn a_refused_batch_with_the_sequence_of_an_aborted_one_is_not_overtaken() {
    let mut cluster = Cluster::start();
    let [coordinator, leader, follower] = roles(&cluster);
    let topic = cluster.create_assigned("t", &[&[leader, follower]], &[("min.insync.replicas", "2")]);
    let mut producer = producer_with_a_stored_batch(&cluster, &topic, coordinator);
    producer.abort_and_add_partition();

    cluster[coordinator].freeze();
    let unconfirmed = write(&cluster[leader], &topic, &producer, 0);
    cluster[coordinator].thaw();
    assert_eq!(unconfirmed, Err(NotEnoughReplicas));
    assert_eq!(write(&cluster[leader], &topic, &producer, 1), Err(NotEnoughReplicas));
    wait_for_eq("the retry", || write(&cluster[leader], &topic, &producer, 0), Err(OutOfOrderSequenceNumber));

    cluster[follower].stop();
    let plain = || outcome(cluster[leader].connect().call(&produce(&topic, "plain")));
    wait_for_eq("a refusal", plain, Err(NotEnoughReplicas));
    assert_eq!(write(&cluster[leader], &topic, &producer, 0), Err(NotEnoughReplicas));
    cluster.heal();
    cluster.append(&topic, 0, &Batch::of(["plain"]));
    assert_eq!(write(&cluster[leader], &topic, &producer, 1), Err(NotEnoughReplicas));
}

#[test]
fn a_leader_that_missed_an_abort_does_not_take_new_records_for_a_repeat() {
    let mut cluster = Cluster::start_with(&[SHORT_LEASE]);
    let [coordinator, successor, _] = roles(&cluster);
    let replaced = cluster.add_broker();
    cluster.route_through_relay(replaced);
    cluster.launch();
    let topic = cluster.create_assigned("t", &[&[replaced, successor, coordinator]], &[]);
    let mut producer = producer_with_a_stored_batch(&cluster, &topic, coordinator);
    assert_eq!(write(&cluster[replaced], &topic, &producer, 0), Ok(0));

    cluster.cut_from_etcd(replaced);
    cluster.wait_for_isr("t", 0, &[successor, coordinator]);
    producer.abort_and_add_partition();
    assert_eq!(write(&cluster[replaced], &topic, &producer, 0), Err(NotLeaderOrFollower));
}

#[test]
fn a_reassigned_partition_knows_what_was_aborted_and_what_is_open() {
    let cluster = Cluster::start();
    let [coordinator, successor, _] = roles(&cluster);
    let topic = cluster.create_assigned("t", &[&[coordinator]], &[]);
    let mut producer = Transactor::start(&cluster[coordinator].address(), "id", "t");
    producer.write(&[0]);
    producer.abort();
    producer.write(&[1]);
    producer.commit();
    producer.write(&[2]);

    cluster.reassign("t", 0, &[successor]);
    cluster.wait_for_isr("t", 0, &[successor]);
    assert_eq!(committed(&cluster, &topic), ["1"]);
    producer.commit();
    assert_eq!(committed(&cluster, &topic), ["1", "2"]);
}

#[test]
fn compaction_keeps_a_marker_for_a_replica_that_is_away() {
    let mut cluster = Cluster::start_with(&[("log.cleaner.backoff.ms", "20")]);
    let [coordinator, away, _] = roles(&cluster);
    let configs = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
        ("internal.segment.bytes", "150"),
    ];
    let topic = cluster.create_assigned("t", &[&[coordinator, away]], &configs);
    let mut producer = Transactor::start(&cluster[coordinator].address(), "id", "t");
    producer.write(&[0]);
    cluster[away].stop();
    cluster.wait_for_isr("t", 0, &[coordinator]);
    producer.abort();
    producer.write(&[1]);
    producer.commit();
    let mut filler = Batch::of(["filler"]);
    filler.records[0].key = Some("filler".into());
    wait_until("compaction", || {
        cluster.append(&topic, 0, &filler);
        cluster[coordinator].metrics().sum("shardlog_shard_compactions_total", &[]) > 5.0
    });

    cluster[away].launch();
    cluster.wait_until_in_sync("t");
    cluster.reassign("t", 0, &[away]);
    cluster.wait_for_isr("t", 0, &[away]);
    let mut seen = committed(&cluster, &topic);
    seen.dedup();
    assert_eq!(seen, ["1", "filler"]);
}
