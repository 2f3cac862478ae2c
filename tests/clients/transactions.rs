//! Each client commits, aborts, is fenced, and reads only what was committed.
//!
//! Java and franz-go use KIP-890's protocol; librdkafka and the Java client of Kafka 1.0 use the older one.

use shardlog_harness::drivers::Client;
use shardlog_harness::messages::OffsetFetchRequest;
use shardlog_harness::messages::offset_fetch_request::OffsetFetchRequestTopic;
use shardlog_harness::{Batch, Broker, Record, ResponseError, error, text, wait_for_eq};

pub fn start_broker() -> Broker {
    Broker::start_with(&[
        ("transaction.state.log.num.partitions", "1"),
        ("offsets.topic.num.partitions", "1"),
    ])
}

fn commit_abort_and_get_fenced(client: Client) {
    let broker = start_broker();
    let (address, mut connection) = (broker.address(), broker.connect());
    let topic = connection.create_topic("ledger", 2, &[]);
    let steps = "begin 0=a 1=b commit  begin 0=aborted 1=aborted abort  begin 0=c commit \
                 begin 0=zombie 1=zombie pause commit";
    let zombie = client.transact(&address, "ledger", "teller", steps).paused();

    connection.append(&topic, 0, &Batch::of(["plain"]));
    let stable: Vec<_> = connection.read_committed(&topic, 0).iter().map(Record::value_text).collect();
    assert_eq!(stable, ["a", "c"], "the open transaction holds back what follows it");

    client.transact(&address, "ledger", "teller", "begin 0=d 1=e commit").finish();
    zombie.resume().expect_fenced();

    let read = client.read_committed(&address, "ledger", 2, 6);
    let read: Vec<_> =
        read.iter().map(|(p, record)| format!("{p}@{}={}", record.offset, record.value_text())).collect();
    // Each transaction's marker takes an offset.
    assert_eq!(read, ["0@0=a", "0@4=c", "0@7=plain", "0@9=d", "1@0=b", "1@6=e"]);
}

#[test]
fn java_commits_aborts_and_is_fenced() {
    commit_abort_and_get_fenced(Client::Java);
}

#[test]
fn java_of_kafka_1_0_commits_aborts_and_is_fenced() {
    commit_abort_and_get_fenced(Client::OldJava);
}

#[test]
fn librdkafka_commits_aborts_and_is_fenced() {
    commit_abort_and_get_fenced(Client::Librdkafka);
}

#[test]
fn franz_go_commits_aborts_and_is_fenced() {
    commit_abort_and_get_fenced(Client::FranzGo);
}

#[test]
fn librdkafkas_offsets_count_only_once_their_transaction_commits() {
    let broker = start_broker();
    let mut connection = broker.connect();
    connection.create_topic("ledger", 1, &[]);
    let topic = OffsetFetchRequestTopic::default().with_name(text("ledger")).with_partition_indexes(vec![0]);
    let fetch = OffsetFetchRequest::default().with_group_id(text("audit")).with_topics(Some(vec![topic]));
    let mut committed = |stable| {
        let found =
            connection.call_at(7, &fetch.clone().with_require_stable(stable)).topics[0].partitions.remove(0);
        error(found.error_code).map_or(Ok(found.committed_offset), Err)
    };

    let steps = "begin offset=audit:1 commit  begin offset=audit:2 abort  begin offset=audit:3 pause commit";
    let producer = Client::Librdkafka.transact(&broker.address(), "ledger", "teller", steps).paused();
    assert_eq!([committed(false), committed(true)], [Ok(1), Err(ResponseError::UnstableOffsetCommit)]);
    producer.resume().finish();
    wait_for_eq("the stable offset", || committed(true), Ok(3));
}
