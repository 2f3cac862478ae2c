//! What our client cannot do, in raw requests to one broker: transactions, and KIP-848's heartbeats.

use crate::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use crate::messages::consumer_group_heartbeat_request::TopicPartitions;
use crate::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use crate::messages::{
    AddPartitionsToTxnRequest, ConsumerGroupHeartbeatRequest, DescribeTransactionsRequest, EndTxnRequest,
    FindCoordinatorRequest, InitProducerIdRequest, TxnOffsetCommitRequest,
};
use crate::{Batch, Connection, ResponseError, error, request, text, wait_for, wait_until};

pub const TRANSACTION_TIMEOUT_MS: i32 = 600_000;

/// Repeats a request, which gives its error code and its reply, until the broker is ready for it.
#[track_caller]
fn insist<T>(what: &str, mut attempt: impl FnMut() -> (i16, T)) -> T {
    wait_for(what, || match attempt() {
        (0, reply) => Some(reply),
        (code, _) => {
            let error = error(code).unwrap();
            assert!(
                error.is_retriable() || error == ResponseError::ConcurrentTransactions,
                "{what}: {error}"
            );
            None
        }
    })
}

fn find_coordinator(connection: &mut Connection, key: &str, key_type: i8) {
    let request = FindCoordinatorRequest::default().with_key(text(key)).with_key_type(key_type);
    insist("a coordinator", || (connection.call_at(3, &request).error_code, ()));
}

/// A batch of these numbers, each its own key, as part of a transaction.
pub fn transactional(numbers: &[usize], producer_id: i64, epoch: i16, sequence: i32) -> Batch {
    let mut batch = Batch::of(numbers.iter().map(usize::to_string)).idempotent(producer_id, epoch, sequence);
    batch.records.iter_mut().for_each(|record| record.key = record.value.clone());
    Batch { flags: Batch::TRANSACTIONAL, ..batch }
}

/// A transactional producer of KIP-890's protocol, which writes to partition 0 of one topic.
pub struct Transactor {
    pub producer_id: i64,
    pub epoch: i16,
    id: String,
    topic: String,
    sequence: i32,
    connection: Connection,
}

impl Transactor {
    pub fn start(address: &str, id: &str, topic: &str) -> Self {
        let mut connection = Connection::open(address);
        find_coordinator(&mut connection, id, 1);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let reply = insist("a producer id", || {
            let reply = connection.call_at(5, &request);
            (reply.error_code, reply)
        });
        let (producer_id, epoch) = (reply.producer_id.0, reply.producer_epoch);
        Self { producer_id, epoch, id: id.into(), topic: topic.into(), sequence: 0, connection }
    }

    pub fn reconnect(&mut self, address: &str) {
        self.connection = Connection::open(address);
    }

    pub fn write(&mut self, numbers: &[usize]) {
        let batch = transactional(numbers, self.producer_id, self.epoch, self.sequence);
        let request = request::produce(&self.connection.topic(&self.topic), [(0, batch.encode())])
            .with_transactional_id(Some(text(&self.id)));
        insist("a write", || {
            (self.connection.call_at(12, &request).responses[0].partition_responses[0].error_code, ())
        });
        self.sequence += numbers.len() as i32;
    }

    pub fn commit_offset(&mut self, group: &str, offset: i64) {
        find_coordinator(&mut self.connection, group, 0);
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&self.topic))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_group_id(text(group))
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        insist("an offset commit", || {
            (self.connection.call_at(5, &request).topics[0].partitions[0].error_code, ())
        });
    }

    pub fn commit(&mut self) {
        self.end(true);
    }

    pub fn abort(&mut self) {
        self.end(false);
    }

    /// Adds partition 0 of each topic, as before KIP-890.
    pub fn add_partitions(&mut self, topics: &[&str]) -> Vec<Option<ResponseError>> {
        let topic = |name| AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.iter().copied().map(topic).collect());
        let results = self.connection.call_at(3, &request).results_by_topic_v3_and_below;
        results.iter().map(|it| error(it.results_by_partition[0].partition_error_code)).collect()
    }

    /// Opens a transaction as before KIP-890.
    pub fn add_partition(&mut self) {
        let topic = self.topic.clone();
        wait_until("the partition to be added", || self.add_partitions(&[&topic]) == [None]);
    }

    /// Aborts as before KIP-890, which keeps the epoch, and opens the next transaction.
    pub fn abort_and_add_partition(&mut self) {
        let request = self.end_request(false);
        insist("an abort", || (self.connection.call_at(3, &request).error_code, ()));
        self.add_partition();
    }

    fn end_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    /// Returns once the markers are written.
    fn end(&mut self, commits: bool) {
        let request = self.end_request(commits);
        let reply = insist("the end of a transaction", || {
            let reply = self.connection.call_at(5, &request);
            (reply.error_code, reply)
        });
        (self.producer_id, self.epoch, self.sequence) = (reply.producer_id.0, reply.producer_epoch, 0);
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&self.id)]);
        wait_until("the markers", || {
            self.connection.call(&request).transaction_states[0].transaction_state.starts_with("Complete")
        });
    }
}

/// A member of a KIP-848 group, which does nothing between its heartbeats.
pub struct Heartbeater {
    next: ConsumerGroupHeartbeatRequest,
    connection: Connection,
}

impl Heartbeater {
    pub fn join(address: &str, group: &str, id: &str, topic: &str) -> Self {
        let mut connection = Connection::open(address);
        find_coordinator(&mut connection, group, 0);
        let next = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(request::TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![text(topic)]))
            .with_topic_partitions(Some(Vec::new()));
        let mut member = Self { next, connection };
        member.heartbeat();
        member
    }

    /// Reports what it owns, and returns how many partitions it is to own.
    pub fn heartbeat(&mut self) -> usize {
        let reply = insist("a heartbeat", || {
            let reply = self.connection.call_at(1, &self.next);
            (reply.error_code, reply)
        });
        self.next.member_epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|topic| {
                TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
            });
            self.next.topic_partitions = Some(topics.collect());
        }
        self.next.topic_partitions.iter().flatten().map(|topic| topic.partitions.len()).sum()
    }

    pub fn leave(mut self) {
        self.next.member_epoch = -1;
        self.heartbeat();
    }
}
