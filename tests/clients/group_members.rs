//! Each client consumes in a group, shares it with others, and resumes from its commits.

use std::ops::Range;

use shardlog_harness::{Batch, Broker, Topic, wait_until};

use shardlog_harness::drivers::{Client, Consumed, Member};

const PARTITIONS: i32 = 6;

struct Scene {
    broker: Broker,
    topic: Topic,
}

impl Scene {
    fn new() -> Self {
        let broker = Broker::start_with(&[("group.initial.rebalance.delay.ms", "0")]);
        let topic = broker.connect().create_topic("jobs", PARTITIONS, &[]);
        Self { broker, topic }
    }

    fn join(&self, client: Client, assignor: &str) -> Member {
        client.join(&self.broker.address(), &self.topic.name, "workers", assignor)
    }

    /// Writes these offsets in each partition, and returns them as [`summary`] would.
    fn write(&self, offsets: Range<i64>) -> Vec<(i32, i64, String)> {
        let mut connection = self.broker.connect();
        let mut written = Vec::new();
        for partition in 0..PARTITIONS {
            let value = |offset| format!("job-{partition}-{offset}");
            connection.append(&self.topic, partition, &Batch::of(offsets.clone().map(value)));
            written.extend(offsets.clone().map(|offset| (partition, offset, value(offset))));
        }
        written
    }
}

fn summary(records: impl IntoIterator<Item = Consumed>) -> Vec<(i32, i64, String)> {
    let mut summary: Vec<_> =
        records.into_iter().map(|(p, record)| (p, record.offset, record.value_text())).collect();
    summary.sort();
    summary
}

fn wait_for_even_shares(members: &mut [Member]) {
    let share = PARTITIONS as usize / members.len();
    wait_until("each partition to have one owner, in even shares", || {
        let shares: Vec<_> = members.iter_mut().map(Member::assigned).collect();
        let mut owned = shares.concat();
        owned.sort();
        shares.iter().all(|held| held.len() == share) && owned.into_iter().eq(0..PARTITIONS)
    });
}

/// The members split the records. One leaves, and the others take over from its commits.
fn share_a_group(scene: &Scene, clients: &[Client], assignor: &str) {
    let mut members: Vec<_> = clients.iter().map(|client| scene.join(*client, assignor)).collect();
    wait_for_even_shares(&mut members);
    let mut written = scene.write(0..10);
    let share = written.len() / members.len();
    members.iter_mut().for_each(|member| member.wait_for_records(share));

    let mut consumed = members.remove(0).leave();
    wait_for_even_shares(&mut members);
    written.extend(scene.write(10..20));
    wait_until("the remaining members to consume everything", || {
        consumed.len() + members.iter_mut().map(|member| member.records().len()).sum::<usize>()
            >= written.len()
    });
    consumed.extend(members.into_iter().flat_map(Member::leave));
    written.sort();
    assert_eq!(summary(consumed), written, "each record is consumed once");
}

fn share_and_resume(client: Client, assignor: &str) {
    let mut scene = Scene::new();
    share_a_group(&scene, &[client, client], assignor);

    scene.broker.kill_and_restart();
    let written = scene.write(20..25);
    let mut member = scene.join(client, assignor);
    member.wait_for_records(written.len());
    assert_eq!(summary(member.leave()), written, "the group resumes from its commits");
}

#[test]
fn java_shares_a_group_and_resumes() {
    share_and_resume(Client::Java, "range");
}

#[test]
fn java_of_kafka_1_0_shares_a_group_and_resumes() {
    share_and_resume(Client::OldJava, "range");
}

#[test]
fn librdkafka_shares_a_group_and_resumes() {
    share_and_resume(Client::Librdkafka, "roundrobin");
}

#[test]
fn franz_go_shares_a_group_and_resumes() {
    share_and_resume(Client::FranzGo, "cooperative-sticky");
}

#[test]
fn sarama_shares_a_group_and_resumes() {
    share_and_resume(Client::Sarama, "range");
}

#[test]
fn kafkajs_shares_a_group_and_resumes() {
    share_and_resume(Client::KafkaJs, "roundrobin");
}

#[test]
fn kafka_python_shares_a_group_and_resumes() {
    share_and_resume(Client::KafkaPython, "range");
}

#[test]
fn kafka_python_2_0_shares_a_group_and_resumes() {
    share_and_resume(Client::OldKafkaPython, "roundrobin");
}

#[test]
fn different_clients_share_an_eager_group() {
    share_a_group(&Scene::new(), &[Client::Sarama, Client::Librdkafka, Client::FranzGo], "range");
}

#[test]
fn different_clients_share_a_cooperative_group() {
    share_a_group(&Scene::new(), &[Client::FranzGo, Client::Java, Client::Librdkafka], "cooperative-sticky");
}
