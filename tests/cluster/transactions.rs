//! Transactions whose partitions change hands, and whose replicas fall behind.

use shardlog_harness::messages::FindCoordinatorRequest;
use shardlog_harness::raw::Transactor;
use shardlog_harness::{Batch, Cluster, Topic, error, text, wait_for, wait_until};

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
