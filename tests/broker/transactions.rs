//! Transactions on one broker, through kills, moves, retention and compaction.

use shardlog_harness::ResponseError::{InvalidTxnState, OutOfOrderSequenceNumber};
use shardlog_harness::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use shardlog_harness::messages::{FindCoordinatorRequest, TxnOffsetCommitRequest};
use shardlog_harness::raw::{Transactor, transactional};
use shardlog_harness::{Batch, Broker, ResponseError, error, request, text, wait_until};

use crate::moves::while_moving;

fn committed(broker: &Broker, topic: &str) -> Vec<usize> {
    let mut connection = broker.connect();
    let topic = connection.topic(topic);
    let records = connection.read_committed(&topic, 0);
    records.iter().map(|it| str::from_utf8(it.value.as_ref().unwrap()).unwrap().parse().unwrap()).collect()
}

/// Each writes its own number. Every third aborts. Returns the others.
fn transact(producer: &mut Transactor, numbers: impl Iterator<Item = usize>) -> Vec<usize> {
    let commits = |&number: &usize| {
        producer.write(&[number]);
        if number % 3 == 0 {
            producer.abort()
        } else {
            producer.commit()
        }
        number % 3 != 0
    };
    numbers.filter(commits).collect()
}

fn write(broker: &Broker, version: i16, batch: &Batch) -> Option<ResponseError> {
    let mut connection = broker.connect();
    let request = request::produce(&connection.topic("t"), [(0, batch.encode())])
        .with_transactional_id(Some(text("id")));
    error(connection.call_at(version, &request).responses[0].partition_responses[0].error_code)
}

#[test]
fn outcomes_and_open_transactions_outlast_a_stop_and_a_kill() {
    for restart in [Broker::restart, Broker::kill_and_restart] {
        let mut broker = Broker::start();
        broker.connect().create_topic("t", 1, &[]);
        let mut open = Transactor::start(&broker.address(), "open", "t");
        let mut other = Transactor::start(&broker.address(), "other", "t");
        let mut expected = transact(&mut other, 0..10);
        open.write(&[10]);
        let held_back = transact(&mut other, 11..20);

        restart(&mut broker);
        assert_eq!(committed(&broker, "t"), expected);
        open.reconnect(&broker.address());
        open.commit();
        expected.extend([10].into_iter().chain(held_back));
        assert_eq!(committed(&broker, "t"), expected);
    }
}

#[test]
fn transactions_go_on_while_their_partition_and_their_coordinator_move() {
    let broker = Broker::start_with(&[("shards", "2"), ("transaction.state.log.num.partitions", "1")]);
    broker.connect().create_topic("t", 1, &[]);
    let (address, mut expected) = (broker.address(), Vec::new());
    Transactor::start(&address, "id", "t");
    for moved in ["t", "__transaction_state"] {
        let client = |goes_on: &dyn Fn() -> bool| {
            transact(&mut Transactor::start(&address, "id", "t"), (0..).take_while(|&n| n < 9 || goes_on()))
        };
        expected.extend(while_moving(&broker, moved, 30, &[&client]).concat());
    }
    assert_eq!(committed(&broker, "t"), expected);
}

#[test]
fn a_batch_that_was_refused_for_now_is_not_overtaken() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[]);
    connection.append(&topic, 0, &Batch::of(["0"]));
    let mut producer = Transactor::start(&broker.address(), "id", "t");
    let Transactor { producer_id, epoch, .. } = producer;
    let batch = |sequence| transactional(&[1], producer_id, epoch, sequence);
    assert_eq!(write(&broker, 10, &batch(0)), Some(InvalidTxnState));

    producer.add_partition();
    let outcomes = [1, 0, 1].map(|sequence| write(&broker, 10, &batch(sequence)));
    assert_eq!(outcomes, [Some(OutOfOrderSequenceNumber), None, None]);
}

/// As librdkafka sends them, once it has aborted with a retry in its queue.
#[test]
fn new_records_with_the_sequences_of_aborted_ones_are_not_acknowledged() {
    let broker = Broker::start();
    broker.connect().create_topic("t", 1, &[]);
    let mut producer = Transactor::start(&broker.address(), "id", "t");
    let Transactor { producer_id, epoch, .. } = producer;
    let batch = |number| transactional(&[number], producer_id, epoch, 0);
    producer.add_partition();
    assert_eq!([1, 1].map(|number| write(&broker, 10, &batch(number))), [None, None]);
    producer.abort_and_add_partition();
    assert_eq!(write(&broker, 10, &batch(2)), Some(OutOfOrderSequenceNumber));
}

#[test]
fn a_client_cannot_add_an_internal_topic_to_its_transaction() {
    let broker = Broker::start();
    broker.connect().create_topic("t", 1, &[]);
    let mut producer = Transactor::start(&broker.address(), "id", "t");
    let outcomes = producer.add_partitions(&["t", "__consumer_offsets", "__transaction_state"]);
    let refused = Some(ResponseError::TopicAuthorizationFailed);
    assert_eq!(outcomes, [Some(ResponseError::OperationNotAttempted), refused, refused]);
}

#[test]
fn an_offset_commit_that_cannot_be_confirmed_gets_an_error_that_its_version_retries() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.create_topic("t", 1, &[]);
    // The group gets a coordinator, and the transaction has none.
    assert_eq!(connection.call_at(3, &FindCoordinatorRequest::default().with_key(text("g"))).error_code, 0);
    let topic = TxnOffsetCommitRequestTopic::default()
        .with_name(text("t"))
        .with_partitions(vec![TxnOffsetCommitRequestPartition::default()]);
    let commit = TxnOffsetCommitRequest::default()
        .with_transactional_id(text("id"))
        .with_group_id(text("g"))
        .with_topics(vec![topic]);
    for (version, expected) in
        [(1, ResponseError::CoordinatorNotAvailable), (2, ResponseError::CoordinatorLoadInProgress)]
    {
        let reply = connection.call_at(version, &commit);
        assert_eq!(error(reply.topics[0].partitions[0].error_code), Some(expected));
    }
}

#[test]
fn a_newcomer_of_the_newer_protocol_starts_at_sequence_zero() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[]);
    connection.append(&topic, 0, &Batch::of(["0"]));
    let Transactor { producer_id, epoch, .. } = Transactor::start(&broker.address(), "id", "t");
    let outcomes = [1, 0, 1].map(|at| write(&broker, 12, &transactional(&[1], producer_id, epoch, at)));
    assert_eq!(outcomes, [Some(OutOfOrderSequenceNumber), None, None]);
}

#[test]
fn the_state_log_is_compacted_and_loads_again() {
    let mut broker = Broker::start_with(&[
        ("transaction.state.log.num.partitions", "1"),
        ("log.cleaner.backoff.ms", "20"),
        ("log.roll.ms", "20"),
    ]);
    broker.connect().create_topic("t", 1, &[]);
    let mut open = Transactor::start(&broker.address(), "open", "t");
    open.write(&[1]);
    let (mut other, mut expected) = (Transactor::start(&broker.address(), "other", "t"), vec![1]);
    wait_until("compaction", || {
        expected.extend(transact(&mut other, 2..4));
        broker.metrics().sum("shardlog_shard_compactions_total", &[]) > 2.0
    });
    broker.kill_and_restart();
    open.reconnect(&broker.address());
    open.commit();
    assert_eq!(committed(&broker, "t"), expected);
}
