//! A real producer and group consumer at work on a cluster, and the audit of what they sent and saw.

use shardlog_harness::drivers::{Client, Counter, Member};
use shardlog_harness::{Cluster, Topic, wait_to_see};

pub const TOPIC: &str = "ledger";
pub const PARTITIONS: i32 = 6;
pub const GROUP: &str = "auditors";
/// A group that commits once, before the fault.
const BYSTANDER: &str = "bystander";

pub struct Ledger {
    producer: Counter,
    consumer: Member,
    topic: Topic,
}

impl Ledger {
    /// Creates the topic, with three replicas of which two must be in sync, and waits until records flow.
    #[track_caller]
    pub fn open(cluster: &Cluster, client: Client) -> Self {
        let topic = cluster.create_topic(TOPIC, PARTITIONS, 3, &[("min.insync.replicas", "2")]);
        cluster.commit(BYSTANDER, TOPIC, 0, 42);
        let (bootstrap, mut settings) = (cluster.bootstrap(), client.impatient_settings());
        let producer = client.count(&bootstrap, TOPIC, PARTITIONS as usize, &settings);
        settings.push("auto.commit.interval.ms=200");
        if client == Client::Librdkafka {
            settings.push("fetch.error.backoff.ms=100");
        }
        let consumer = client.join_with(&bootstrap, TOPIC, GROUP, "range", &settings);
        let mut ledger = Self { producer, consumer, topic };
        ledger.flows(cluster);
        cluster.wait_until_in_sync(TOPIC);
        ledger
    }

    /// Waits until a record sent from now on has been acknowledged, consumed and committed, in every partition.
    #[track_caller]
    pub fn flows(&mut self, cluster: &Cluster) {
        let number = self.producer.wait_for_new_acks();
        self.wait_for_commits(cluster, number + 1);
    }

    #[track_caller]
    fn wait_for_commits(&mut self, cluster: &Cluster, offset: usize) {
        for partition in 0..PARTITIONS {
            let what = format!("the consumer to commit offset {offset} of partition {partition}");
            wait_to_see(&what, || cluster.committed(GROUP, TOPIC, partition), |at| *at >= offset as i64);
        }
    }

    /// Heals the cluster. Then the logs, and what the consumer saw, must be just what was sent, and the replicas
    /// identical.
    #[track_caller]
    pub fn audit(mut self, cluster: &mut Cluster) {
        cluster.heal();
        cluster.wait_until_in_sync(TOPIC);
        self.flows(cluster);
        let sent = self.producer.finish();
        self.wait_for_commits(cluster, sent);
        let rebalanced = self.consumer.assignments() > 1;
        let consumed = self.consumer.leave();

        for partition in 0..PARTITIONS {
            let stored = cluster.read_values(&self.topic, partition);
            let wrong = stored.iter().enumerate().find(|(offset, value)| **value != offset.to_string());
            assert_eq!((stored.len(), wrong), (sent, None), "the log of partition {partition}");

            let mut next = 0;
            for (_, record) in consumed.iter().filter(|(from, _)| *from == partition) {
                assert_eq!(record.value_text(), record.offset.to_string(), "consumed from {partition}");
                // After a rebalance a member goes back to its last commit.
                assert!(
                    record.offset == next || rebalanced && record.offset < next,
                    "the consumer got offset {} of partition {partition} where {next} was due",
                    record.offset
                );
                next = record.offset + 1;
            }
            assert_eq!(next, sent as i64, "how far the consumer got in partition {partition}");
        }
        assert_eq!(cluster.committed(BYSTANDER, TOPIC, 0), 42);
        cluster.wait_until_identical(TOPIC);
        cluster.wait_until_identical(crate::common::OFFSETS_TOPIC);
    }
}
