//! Our client, while leaders, coordinators and the controller change.

use std::time::Duration;

use shardlog_client::admin::{Election, FactorChange, NewTopic};
use shardlog_client::blocking::{Admin, Consumer, Producer};
use shardlog_client::{
    BrokerId, ClientConfig, ConsumerConfig, ConsumerRecord, Error, ErrorCode, Offset, ProducerConfig, Record,
    TopicPartition,
};
use shardlog_harness::{Batch, Cluster, wait_for, wait_until};

const MOMENT: Duration = Duration::from_millis(20);

fn admin(cluster: &Cluster) -> Admin {
    Admin::connect(ClientConfig::new(cluster.bootstrap())).unwrap()
}

fn consumer(cluster: &Cluster, settings: &[(&str, &str)]) -> Consumer {
    let mut config = ConsumerConfig::new(cluster.bootstrap());
    let usual = [("auto.offset.reset", "earliest"), ("fetch.max.wait.ms", "50")];
    usual.iter().chain(settings).for_each(|(key, value)| config.set(key, value).unwrap());
    Consumer::connect(config).unwrap()
}

fn events() -> TopicPartition {
    TopicPartition::new("events", 0)
}

fn reader(cluster: &Cluster, settings: &[(&str, &str)]) -> Consumer {
    let mut reader = consumer(cluster, settings);
    reader.assign([events()]).unwrap();
    reader
}

fn value(record: &ConsumerRecord) -> String {
    String::from_utf8(record.value.as_deref().unwrap().to_vec()).unwrap()
}

#[track_caller]
fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    wait_until(&format!("{count} records"), || {
        values.extend(consumer.poll_at_most(count - values.len(), MOMENT).unwrap().iter().map(value));
        values.len() == count
    });
    values
}

#[test]
fn producer_group_and_admin_outlive_each_broker_in_turn() {
    const ROUND: usize = 3000;
    let mut cluster = Cluster::start();
    cluster.create_topic("events", 3, 3, &[("min.insync.replicas", "2")]);
    let (admin, producer) =
        (admin(&cluster), Producer::connect(ProducerConfig::new(cluster.bootstrap())).unwrap());
    let mut member = consumer(&cluster, &[("group.id", "g"), ("enable.auto.commit", "false")]);
    member.subscribe(["events"]).unwrap();
    let mut read = [0; 3];
    for (round, id) in cluster.ids().into_iter().enumerate() {
        for number in round * ROUND..(round + 1) * ROUND {
            if number % ROUND == ROUND / 2 {
                cluster[id].kill();
            }
            let text = number.to_string();
            (0..3).for_each(|at| _ = producer.send(Record::to("events").partition(at).value(&text)).unwrap());
        }
        producer.flush().unwrap();
        admin.create_topic(&NewTopic::new(&format!("after-{id}"))).unwrap();
        wait_until("the round's records", || {
            for record in member.poll(MOMENT).unwrap() {
                let next = &mut read[record.partition as usize];
                assert_eq!((record.offset, value(&record)), (Offset(*next as i64), next.to_string()));
                *next += 1;
            }
            read == [(round + 1) * ROUND; 3]
        });
        member.commit().unwrap();
        cluster.heal();
        cluster.wait_until_in_sync("events");
        cluster.wait_until_in_sync(crate::common::OFFSETS_TOPIC);
    }
    assert_eq!(
        Vec::from_iter(admin.group_offsets("g").unwrap().into_values()),
        [Offset(3 * ROUND as i64); 3]
    );
}

#[test]
fn clients_go_straight_to_the_leader_that_an_error_names() {
    let cluster = Cluster::start();
    cluster.create_assigned("events", &[&[1, 2]], &[]);
    // Waiting to ask for metadata, even once, would outlast the test.
    let mut config = ProducerConfig::new(cluster.bootstrap());
    (config.client.retry_backoff, config.client.retry_backoff_max) =
        (Duration::from_secs(600), Duration::from_secs(600));
    let (producer, mut reader) = (Producer::connect(config).unwrap(), reader(&cluster, &[]));
    for (text, order) in [("a", [1, 2]), ("b", [2, 1]), ("c", [1, 2])] {
        cluster.reassign("events", 0, &order);
        admin(&cluster).elect_leaders(Election::Preferred, &[events()]).unwrap();
        assert_eq!(cluster.leader("events", 0), order[0]);
        cluster.wait_until_in_sync("events");
        producer.send(Record::to("events").value(text)).unwrap();
        assert_eq!(take(&mut reader, 1), [text]);
    }
}

#[test]
fn a_consumer_notices_that_an_unclean_election_took_back_what_it_read() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    let mut member = reader(&cluster, &[("group.id", "g")]);
    let (mut lenient, mut strict) =
        (reader(&cluster, &[]), reader(&cluster, &[("auto.offset.reset", "none")]));
    strict.seek(&events(), shardlog_client::Place::Earliest).unwrap();
    cluster.append(&topic, 0, &Batch::of(["a"]));
    cluster[3].stop();
    cluster.append(&topic, 0, &Batch::of(["lost"]));
    for consumer in [&mut member, &mut lenient, &mut strict] {
        assert_eq!(take(consumer, 2), ["a", "lost"]);
    }
    member.close().unwrap();
    cluster[2].kill();
    cluster[3].launch();
    cluster.configure_topic("events", &[("unclean.leader.election.enable", "true")]);
    // The log grows past their position again, so that offsets alone show nothing.
    ["b", "c", "d"].into_iter().for_each(|text| _ = cluster.append(&topic, 0, &Batch::of([text])));

    assert_eq!(take(&mut lenient, 3), ["b", "c", "d"]);
    assert_eq!(take(&mut reader(&cluster, &[("group.id", "g")]), 3), ["b", "c", "d"]);
    let error = wait_for("the error", || strict.poll(MOMENT).map(|records| assert_eq!(records, [])).err());
    assert!(matches!(error, Error::Truncated { offset: Offset(1), .. }), "{error}");
}

#[test]
fn a_consumer_reads_from_the_follower_in_its_rack_while_that_lives() {
    const BYTES: usize = 500_000;
    let selector = ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    let mut cluster = Cluster::stopped(3, &[selector]);
    cluster[3].set("broker.rack", "near");
    cluster.launch();
    let topic = cluster.create_assigned("events", &[&[2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["x".repeat(BYTES)]));
    let mut reader = reader(&cluster, &[("client.rack", "near")]);
    assert_eq!(take(&mut reader, 1)[0].len(), BYTES);
    assert!(cluster[3].metrics().sum("shardlog_shard_sent_bytes_total", &[]) as usize > BYTES);

    cluster[3].kill();
    cluster.append(&topic, 0, &Batch::of(["b"]));
    assert_eq!(take(&mut reader, 1), ["b"]);
}

#[test]
fn the_admin_client_reports_each_refusal_with_its_reason() {
    let cluster = Cluster::start();
    cluster.create_assigned("events", &[&[1], &[1], &[1]], &[]);
    let (admin, at) = (admin(&cluster), |partition| TopicPartition::new("events", partition));
    let targets = [(0, vec![2]), (1, vec![9]), (2, vec![1, 2]), (3, vec![1])];
    let targets = targets.map(|(partition, to)| (at(partition), to.into_iter().map(BrokerId).collect()));
    let outcomes = admin.reassign_partitions(&targets.into(), FactorChange::Refuse).unwrap();
    let codes =
        Vec::from_iter(outcomes.into_values().map(|outcome| outcome.err().and_then(|error| error.code())));
    use ErrorCode::*;
    assert_eq!(
        codes,
        [None, Some(InvalidReplicaAssignment), Some(InvalidReplicationFactor), Some(UnknownTopicOrPartition)]
    );

    let cancelled = admin.cancel_reassignments(&[at(1)]).unwrap().remove(&at(1)).unwrap();
    assert_eq!(cancelled.unwrap_err().code(), Some(NoReassignmentInProgress));
    assert!(admin.unregister_broker(BrokerId(1)).unwrap_err().to_string().contains("still holds"));
    assert_eq!(admin.unregister_broker(BrokerId(9)).unwrap_err().code(), Some(BrokerIdNotRegistered));
}
