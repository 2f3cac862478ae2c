//! Real clients in KIP-848 groups, which they join and leave while records keep coming.

use std::collections::{BTreeMap, VecDeque};

use shardlog_harness::drivers::{Client, Consumed, Holding, Member};
use shardlog_harness::messages::{ConsumerGroupDescribeRequest, ListGroupsRequest};
use shardlog_harness::{Batch, Broker, Connection, Topic, text, wait_to_see};

const PARTITIONS: i32 = 6;

pub fn start_broker() -> Broker {
    Broker::start_with(&[
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.consumer.min.heartbeat.interval.ms", "100"),
        ("group.consumer.heartbeat.interval.ms", "100"),
        ("offsets.topic.num.partitions", "1"),
    ])
}

struct Group {
    /// The oldest first.
    members: VecDeque<Member>,
    broker: Broker,
    connection: Connection,
    topic: Topic,
    /// To each partition.
    written: i64,
    /// By the members that have left.
    consumed: Vec<Consumed>,
    histories: Vec<Vec<Holding>>,
}

impl Group {
    fn new() -> Self {
        let broker = start_broker();
        let mut connection = broker.connect();
        let topic = connection.create_topic("jobs", PARTITIONS, &[]);
        let (members, consumed, histories) = Default::default();
        Self { members, broker, connection, topic, written: 0, consumed, histories }
    }

    fn join(&mut self, client: Client, subscription: &str, assignor: &str) {
        self.members.push_back(client.join(&self.broker.address(), subscription, "workers", assignor));
    }

    fn oldest_leaves(&mut self) {
        let (consumed, history) = self.members.pop_front().unwrap().leave_with_history();
        self.consumed.extend(consumed);
        self.histories.push(history);
    }

    /// Keeps writing until the members hold all partitions, in even shares.
    #[track_caller]
    fn settle(&mut self) {
        let look = || {
            for partition in 0..PARTITIONS {
                self.connection.append(&self.topic, partition, &Batch::of(["job"]));
            }
            self.written += 1;
            self.members.iter_mut().map(Member::assigned).collect::<Vec<_>>()
        };
        wait_to_see("even shares", look, |shares| {
            let mut owned = shares.concat();
            owned.sort();
            shares.iter().all(|held| held.len() == shares[0].len()) && owned.into_iter().eq(0..PARTITIONS)
        });
    }

    fn group_type(&mut self) -> String {
        self.connection.call(&ListGroupsRequest::default()).groups[0].group_type.to_lowercase()
    }

    /// The assignor, and how many members speak KIP-848.
    fn describe(&mut self) -> (String, usize) {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("workers")]);
        let group = self.connection.call(&request).groups.remove(0);
        assert_eq!(group.error_code, 0);
        (
            group.assignor_name.to_string(),
            group.members.iter().filter(|member| member.member_type == 1).count(),
        )
    }

    /// Requires that each record was consumed once, and that no partition ever had two owners.
    fn finish(mut self) {
        let all: Vec<_> =
            (0..PARTITIONS).flat_map(|p| (0..self.written).map(move |offset| (p, offset))).collect();
        let count =
            || self.consumed.len() + self.members.iter_mut().map(|m| m.records().len()).sum::<usize>();
        wait_to_see(&format!("{} records to be consumed", all.len()), count, |count| *count >= all.len());
        while !self.members.is_empty() {
            self.oldest_leaves();
        }
        let mut consumed: Vec<_> = self.consumed.iter().map(|(p, record)| (*p, record.offset)).collect();
        consumed.sort();
        assert_eq!(consumed, all, "each record is consumed once");

        let mut changes = Vec::new();
        for (member, history) in self.histories.iter().enumerate() {
            assert!(
                history.iter().any(|holding| !holding.partitions.is_empty()),
                "member {member} held nothing"
            );
            changes.extend(history.iter().map(|holding| (holding.from, member, &holding.partitions)));
        }
        changes.sort_by_key(|(from, ..)| *from);
        let mut owners = BTreeMap::new();
        for &(_, member, partitions) in &changes {
            owners.retain(|_, owner| *owner != member);
            for partition in partitions {
                assert_eq!(owners.insert(partition, member), None, "{partition} has two owners: {changes:?}");
            }
        }
    }
}

/// Each client takes partitions from the others, gives some up to them, and leaves.
fn share_a_group(assignor: &str) {
    let mut group = Group::new();
    // librdkafka has the coordinator match what starts with a caret.
    for (client, subscription) in
        [(Client::Java, "jobs"), (Client::Librdkafka, "^jo.*"), (Client::FranzGo, "jobs")]
    {
        group.join(client, subscription, &format!("server-{assignor}"));
        group.settle();
    }
    assert_eq!(group.describe(), (assignor.to_owned(), 3));
    for _ in 0..2 {
        group.oldest_leaves();
        group.settle();
    }
    group.join(Client::Librdkafka, "jobs", &format!("server-{assignor}"));
    group.settle();
    group.finish();
}

#[test]
fn java_librdkafka_and_franz_go_share_a_group_under_the_uniform_assignor() {
    share_a_group("uniform");
}

#[test]
fn java_librdkafka_and_franz_go_share_a_group_under_the_range_assignor() {
    share_a_group("range");
}

#[test]
fn a_live_classic_group_changes_over_member_by_member() {
    let mut group = Group::new();
    group.join(Client::Java, "jobs", "range");
    group.join(Client::Java, "jobs", "range");
    group.settle();
    assert_eq!(group.group_type(), "classic");

    for changed in 1..=2 {
        group.join(Client::Java, "jobs", "server-uniform");
        group.settle();
        assert_eq!((group.group_type().as_str(), group.describe().1), ("consumer", changed));
        group.oldest_leaves();
        group.settle();
    }
    group.finish();
}
