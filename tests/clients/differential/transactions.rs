//! Steps of transactional producers, under the older protocol and under KIP-890's.
//!
//! Each step that may end a transaction waits for its markers, so no other step races with them.

use std::collections::BTreeMap;

use shardlog_harness::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use shardlog_harness::messages::describe_producers_request::TopicRequest;
use shardlog_harness::messages::describe_transactions_response::TransactionState;
use shardlog_harness::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use shardlog_harness::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use shardlog_harness::messages::*;
use shardlog_harness::protocol::Request;
use shardlog_harness::request::{self, LATEST, TIMEOUT_MS};
use shardlog_harness::{Batch, Record, ResponseError, Topic, error, text, wait_for, wait_to_see, wait_until};

use super::groups::{self, Sender};
use super::offsets;
use super::records::{self, PAST_MS};
use super::side::Side;

const TRANSACTION_KEY: i8 = 1;
/// Longer than any sequence takes.
const LONG_MS: i32 = 600_000;
/// A producer id that neither broker reaches.
const STRANGER: i64 = 900_000_000;

#[derive(Default)]
pub struct State {
    /// A transactional id cannot be deleted, so those of each sequence start with their own number.
    sequence: usize,
    producers: Vec<Producer>,
    /// The producer ids that this broker gave out in this sequence.
    ids: Vec<i64>,
    /// Each producer's latest accepted batch, by producer id, topic and partition.
    last_batches: BTreeMap<(i64, String, i32), Batch>,
}

impl State {
    /// What stands for a producer id in comparisons.
    pub fn stand_in(&self, id: i64) -> i64 {
        self.ids.iter().position(|known| *known == id).map_or(id, |rank| STRANGER + 1 + rank as i64)
    }

    fn prefix(&self) -> String {
        format!("{}/", self.sequence)
    }

    fn adopt(&mut self, name: &TransactionalId, id: ProducerId, epoch: i16) {
        if !self.ids.contains(&id.0) {
            self.ids.push(id.0);
        }
        for producer in self.producers.iter_mut().filter(|producer| producer.name == *name) {
            (producer.id, producer.epoch) = (id, epoch);
        }
    }
}

#[derive(Clone, PartialEq)]
struct Producer {
    name: TransactionalId,
    id: ProducerId,
    epoch: i16,
    /// Whether it speaks KIP-890: it adds partitions by writing to them, and each transaction has its own epoch.
    is_modern: bool,
}

impl Producer {
    /// A version of its protocol. `first_modern` is the API's first of KIP-890.
    fn version<R: Request>(&self, side: &mut Side, first_modern: i16) -> i16 {
        loop {
            let version = side.version::<R>();
            if (version >= first_modern) == self.is_modern {
                return version;
            }
        }
    }
}

/// Aborts what the last sequence left open.
pub fn abort_all(side: &mut Side) {
    for producer in std::mem::take(&mut side.transactions.producers) {
        if look_up(side, &producer.name).transaction_state.as_str() == "Ongoing" {
            init_when_free(side, 4, &init_request(&producer.name));
        }
    }
    side.transactions = State { sequence: side.transactions.sequence + 1, ..State::default() };
}

/// Starts a producer of each protocol.
pub fn start_producers(side: &mut Side) {
    let find = FindCoordinatorRequest::default().with_key_type(TRANSACTION_KEY).with_key(text("a"));
    wait_until("the transaction coordinators", || {
        let mut is_loaded = |name| {
            error(look_up(side, &text(name)).error_code) == Some(ResponseError::TransactionalIdNotFound)
        };
        // One name for each partition.
        ["a", "b", "c"].into_iter().all(&mut is_loaded) & (side.connection.call_at(1, &find).error_code == 0)
    });
    side.connection.producer_id();
    side.settle();
    for (name, is_modern) in [("old", false), ("nëw", true)] {
        let name: TransactionalId = text(&(side.transactions.prefix() + name));
        let reply = init_when_free(side, 4, &init_request(&name));
        assert_eq!(error(reply.error_code), None);
        side.transactions.ids.push(reply.producer_id.0);
        let (id, epoch) = (reply.producer_id, reply.producer_epoch);
        side.transactions.producers.push(Producer { name, id, epoch, is_modern });
    }
}

fn look_up(side: &mut Side, name: &TransactionalId) -> TransactionState {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![name.clone()]);
    side.connection.call(&request).transaction_states.remove(0)
}

fn wait_for_markers(side: &mut Side, name: &TransactionalId) {
    wait_to_see("markers", || look_up(side, name), |seen| !seen.transaction_state.starts_with("Prepare"));
}

fn honest_producer(side: &mut Side) -> Producer {
    side.pick(&side.transactions.producers.clone())
}

/// Mostly who it says it is.
fn producer(side: &mut Side) -> Producer {
    let mut producer = honest_producer(side);
    match side.rng.u8(..40) {
        0 | 1 => producer.epoch = (producer.epoch - 1).max(0),
        2 => producer.epoch = (producer.epoch - 2).max(0),
        3 => producer.epoch += side.pick(&[1, 1_000]),
        4 => producer.id = ProducerId(STRANGER),
        5 => producer.name = text(side.pick(&["nobody", "nobody", ""])),
        _ => {}
    }
    producer
}

/// Mostly one partition.
fn targets(side: &mut Side) -> Vec<(Topic, Vec<i32>)> {
    if side.one_in(3) {
        return side.partitions();
    }
    let topic = side.topic();
    let partition = side.partition(&topic);
    vec![(topic, vec![partition])]
}

pub fn find_coordinator(side: &mut Side) {
    let version = side.version::<FindCoordinatorRequest>().max(1);
    let request = FindCoordinatorRequest::default().with_key_type(side.usually(TRANSACTION_KEY, &[-1, 9]));
    let request = match version {
        ..4 => request.with_key(producer(side).name.0),
        _ => request.with_coordinator_keys(side.some(|side| producer(side).name.0)),
    };
    side.compare(version, &request);
}

fn init_request(name: &TransactionalId) -> InitProducerIdRequest {
    let request = InitProducerIdRequest::default().with_transaction_timeout_ms(LONG_MS);
    request.with_transactional_id(Some(name.clone()))
}

/// Over an open transaction, Kafka has the client ask again once that is aborted.
fn init_when_free(side: &mut Side, version: i16, request: &InitProducerIdRequest) -> InitProducerIdResponse {
    wait_for("a transaction to be aborted", || {
        Some(side.connection.call_at(version, request))
            .filter(|reply| error(reply.error_code) != Some(ResponseError::ConcurrentTransactions))
    })
}

pub fn init_producer_id(side: &mut Side) {
    let version = side.version::<InitProducerIdRequest>();
    let mut producer = if side.rng.bool() { producer(side) } else { honest_producer(side) };
    if producer.name.as_str() == "nobody" {
        producer.name = text(&format!("{}other-{}", side.transactions.prefix(), side.rng.u8(..3)));
    }
    let timeout = side.pick(&[LONG_MS, 900_000]);
    let timeout = side.usually(timeout, &[0, -1, 900_001, i32::MAX, i32::MIN]);
    let mut request = init_request(&producer.name).with_transaction_timeout_ms(timeout);
    if version >= 3 && side.rng.bool() {
        let (id, epoch) = (producer.id, producer.epoch);
        let found = look_up(side, &producer.name);
        // Kafka would abort the transaction before it refuses the stale producer.
        if found.transaction_state.as_str() == "Ongoing"
            && (found.producer_id, found.producer_epoch) != (id, epoch)
        {
            return;
        }
        (request.producer_id, request.producer_epoch) =
            side.usually((id, epoch), &[(id, -1), (ProducerId(-1), epoch)]);
    }
    let reply = init_when_free(side, version, &request);
    if reply.error_code == 0 {
        side.transactions.adopt(&producer.name, reply.producer_id, reply.producer_epoch);
    }
    side.note(version, &request, &reply);
}

fn add(side: &mut Side, version: i16, producer: &Producer, targets: &[(Topic, Vec<i32>)], verify_only: bool) {
    // Beside another fault, Kafka would name an unknown partition first, and shardlog last.
    let may_be_unknown = side.transactions.producers.contains(producer) && !(verify_only && version >= 4);
    let topics = targets.iter().map(|(topic, partitions)| {
        let count = side.topics.get(&topic.name).map_or(0, |(_, count)| *count);
        let partitions =
            partitions.iter().copied().filter(|index| may_be_unknown || (0..count).contains(index));
        AddPartitionsToTxnTopic::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
    });
    let request = match version {
        ..4 => AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(producer.name.clone())
            .with_v3_and_below_producer_id(producer.id)
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(topics.collect()),
        _ => AddPartitionsToTxnRequest::default().with_transactions(vec![
            AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.name.clone())
                .with_producer_id(producer.id)
                .with_producer_epoch(producer.epoch)
                .with_verify_only(verify_only)
                .with_topics(topics.collect()),
        ]),
    };
    side.compare(version, &request);
}

pub fn add_partitions(side: &mut Side) {
    let (version, producer) = (side.version::<AddPartitionsToTxnRequest>(), producer(side));
    let (targets, verify_only) = (targets(side), side.rng.bool());
    add(side, version, &producer, &targets, verify_only);
}

fn add_group(side: &mut Side, producer: &Producer, group: GroupId) {
    let version = side.version::<AddOffsetsToTxnRequest>();
    let request = AddOffsetsToTxnRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(group);
    side.compare(version, &request);
}

pub fn add_offsets(side: &mut Side) {
    let (producer, group) = (producer(side), groups::group_id(side));
    add_group(side, &producer, group);
}

fn is_open_in(side: &mut Side, producer: &Producer, topic: &Topic, partition: i32) -> bool {
    let topic = TopicRequest::default().with_name(text(&topic.name)).with_partition_indexes(vec![partition]);
    let reply = side.connection.call(&DescribeProducersRequest::default().with_topics(vec![topic]));
    let producers = &reply.topics[0].partitions[0].active_producers;
    producers.iter().any(|it| it.producer_id == producer.id && it.current_txn_start_offset >= 0)
}

/// The producer's next batch, or a retry, or one after a gap.
fn batch(side: &mut Side, producer: &Producer, topic: &Topic, partition: i32) -> Batch {
    let last = side.transactions.last_batches.get(&(producer.id.0, topic.name.clone(), partition));
    let last = last.filter(|last| last.producer_epoch == producer.epoch).cloned();
    let next = last.as_ref().map_or(0, |last| last.base_sequence + last.record_count);
    let is_ahead =
        side.transactions.producers.iter().any(|it| it.id == producer.id && it.epoch < producer.epoch);
    let sequence = match (side.rng.u8(..16), last) {
        // After a retry from an earlier transaction, Kafka would refuse the producer's next batch.
        (0, Some(last)) if is_open_in(side, producer, topic, partition) => return last,
        // Kafka would go on to refuse the true producer's sequences above this one.
        _ if is_ahead => 1_000_000,
        (1, _) => next + 1,
        _ => next,
    };
    // See `records::sequenced`.
    let is_empty = side.connection.list_offset(topic, partition, LATEST).offset <= 0;
    let records =
        (0..side.rng.u8(1..3)).map(|_| Record::keyed("k", Some("v")).at(PAST_MS + side.rng.i64(0..30)));
    let batch = Batch { flags: Batch::TRANSACTIONAL, ..Batch::new(records) };
    batch.idempotent(producer.id.0, producer.epoch, if is_empty && !is_ahead { 0 } else { sequence })
}

pub fn produce(side: &mut Side) {
    // Nothing would check the epoch of a batch outside a transaction, and a later one would shut out the markers.
    let is_outside = side.one_in(25);
    let producer = if is_outside { honest_producer(side) } else { producer(side) };
    let (version, targets) = (producer.version::<ProduceRequest>(side, 12), targets(side));
    if !producer.is_modern && !side.one_in(5) {
        add(side, 3, &producer, &targets, false);
    }
    // Kafka would fail the whole request for want of the id.
    let is_alone = matches!(&targets[..], [(topic, indexes)] if indexes == &[0] && side.topics.contains_key(&topic.name));
    let mut request = ProduceRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_acks(side.usually(-1, &[1]))
        .with_transactional_id((!(is_alone && side.one_in(20))).then(|| producer.name.clone()));
    let mut sent = Vec::new();
    for (topic, partitions) in targets {
        let batches = partitions.into_iter().map(|partition| {
            let mut batch = batch(side, &producer, &topic, partition);
            batch.flags = if is_outside { 0 } else { Batch::TRANSACTIONAL };
            sent.push((topic.clone(), partition, batch.clone()));
            (partition, batch.encode())
        });
        request.topic_data.extend(request::produce(&topic, batches).topic_data);
    }
    side.compare_as(version, &request, |side, mut reply| {
        for topic in &mut reply.responses {
            for result in &mut topic.partition_responses {
                result.log_append_time_ms = records::append_time(result.log_append_time_ms);
                let accepted = sent.iter().find(|(to, partition, _)| {
                    (to.id == topic.topic_id || to.name == topic.name.as_str())
                        && (*partition, 0) == (result.index, result.error_code)
                });
                if let Some((to, partition, batch)) = accepted {
                    let key = (batch.producer_id, to.name.clone(), *partition);
                    side.transactions.last_batches.insert(key, batch.clone());
                }
            }
        }
        reply
    });
}

pub fn commit_offsets(side: &mut Side) {
    commit_offsets_as(side, groups::sender);
}

pub fn commit_offsets_as(side: &mut Side, sender: fn(&mut Side, bool) -> Sender) {
    let mut producer = producer(side);
    if !producer.name.starts_with(&side.transactions.prefix()) {
        // Kafka checks the transactional id of a transaction's first commit only.
        producer.id = ProducerId(STRANGER);
    }
    let version = producer.version::<TxnOffsetCommitRequest>(side, 5);
    let Sender { group, member, instance, generation } = sender(side, true);
    if !producer.is_modern && !side.one_in(5) {
        add_group(side, &producer, group.clone());
    }
    let mut request = TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.name)
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(group);
    if version >= 3 {
        (request.member_id, request.group_instance_id, request.generation_id) =
            (member, instance, generation);
    }
    let long = offsets::long_metadata(side, &request.group_id);
    for (topic, partitions) in targets(side) {
        let commits = partitions.into_iter().map(|partition| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(side.rng.i64(-2..100))
                .with_committed_leader_epoch(side.pick(&[-1, 0, 7]))
                .with_committed_metadata(side.usually(Some(""), &[None, Some("note"), Some(&long)]).map(text))
        });
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(&topic.name));
        request.topics.push(topic.with_partitions(commits.collect()));
    }
    side.compare(version, &request);
}

pub fn end(side: &mut Side) {
    let producer = producer(side);
    let version = producer.version::<EndTxnRequest>(side, 5);
    let mut request = EndTxnRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_committed(side.rng.bool());
    // Now and then again, as after a lost reply, or with the other outcome.
    for _ in 0..side.pick(&[1, 1, 2]) {
        side.compare_as(version, &request, |side, reply| {
            if reply.error_code == 0 && producer.is_modern {
                side.transactions.adopt(&producer.name, reply.producer_id, reply.producer_epoch);
            }
            reply
        });
        wait_for_markers(side, &producer.name);
        request.committed ^= side.one_in(3);
    }
}

/// As an administrator does. Never under a later epoch than the coordinator's, whose own markers would then fail.
pub fn write_markers(side: &mut Side) {
    let (version, producer) = (side.version::<WriteTxnMarkersRequest>(), honest_producer(side));
    let targets = targets(side);
    if targets.iter().all(|(_, partitions)| partitions.is_empty()) {
        // Kafka would leave the marker out of its reply.
        return;
    }
    let topics = targets.into_iter().map(|(topic, partitions)| {
        WritableTxnMarkerTopic::default().with_name(text(&topic.name)).with_partition_indexes(partitions)
    });
    let marker = WritableTxnMarker::default()
        .with_topics(topics.collect())
        .with_producer_id(side.usually(producer.id, &[ProducerId(STRANGER - 1)]))
        .with_producer_epoch((producer.epoch - side.pick(&[0, 0, 1])).max(0))
        .with_coordinator_epoch(side.pick(&[0, 0, -1]))
        .with_transaction_result(side.one_in(4));
    side.compare(version, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
}

pub fn fetch(side: &mut Side) {
    let version = side.version::<FetchRequest>();
    let mut request = FetchRequest::default().with_isolation_level(side.usually(1, &[0]));
    for (topic, partitions) in targets(side) {
        let positions =
            partitions.into_iter().map(|partition| (partition, side.pick(&[0, 0, 0, 1, 2, 4, 7])));
        request.topics.extend(request::fetch(&topic, positions).topics);
    }
    for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.partition_max_bytes = side.usually(1 << 20, &[1]);
    }
    side.compare_as(version, &request, |side, reply| records::readable(side, reply));
}

pub fn list_offsets(side: &mut Side) {
    let version = side.version::<ListOffsetsRequest>();
    let mut request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_timeout_ms(TIMEOUT_MS);
    request.isolation_level = i8::from(version >= 2 && !side.one_in(4));
    for (topic, partitions) in targets(side) {
        let queries = partitions.into_iter().map(|partition| {
            let time = PAST_MS + side.rng.i64(0..32);
            (partition, side.pick(&[LATEST, time]))
        });
        request.topics.extend(request::list_offsets(&topic, queries).topics);
    }
    side.compare_as(version, &request, |_, mut reply| {
        let found = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        found.for_each(|found| found.timestamp = records::blur_clock(found.timestamp));
        reply
    });
}

pub fn list_transactions(side: &mut Side) {
    let version = side.version::<ListTransactionsRequest>();
    let states =
        ["Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence", "ongoing", ""];
    let mut request = ListTransactionsRequest::default();
    if side.rng.bool() {
        request.state_filters = side.distinct(|side| text(side.pick(&states)));
    }
    if side.one_in(3) {
        request.producer_id_filters = side.some(|side| producer(side).id);
    }
    if version >= 1 {
        request.duration_filter = side.pick(&[-1, -1, -5, LONG_MS.into(), i64::MAX]);
    }
    if version >= 2 {
        request.transactional_id_pattern =
            side.pick(&[None, Some(""), Some(".*old"), Some("old"), Some("(")]).map(text);
    }
    side.compare_as(version, &request, |side, mut reply| {
        reply.transaction_states.retain(|it| it.transactional_id.starts_with(&side.transactions.prefix()));
        reply
    });
}

pub fn describe_transactions(side: &mut Side) {
    let version = side.version::<DescribeTransactionsRequest>();
    let request = DescribeTransactionsRequest::default()
        .with_transactional_ids(side.distinct(|side| producer(side).name));
    side.compare_as(version, &request, |_, mut reply| {
        for found in &mut reply.transaction_states {
            found.transaction_start_time_ms = records::blur_clock(found.transaction_start_time_ms);
        }
        reply
    });
}

pub fn describe_producers(side: &mut Side) {
    let version = side.version::<DescribeProducersRequest>();
    let topics = targets(side).into_iter().map(|(topic, partitions)| {
        TopicRequest::default().with_name(text(&topic.name)).with_partition_indexes(partitions)
    });
    let request = DescribeProducersRequest::default().with_topics(topics.collect());
    side.compare_as(version, &request, |_, mut reply| {
        let partitions = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for producer in partitions.flat_map(|partition| &mut partition.active_producers) {
            // Once a transaction has ended, Kafka gives the time of its marker.
            if producer.current_txn_start_offset < 0 {
                producer.last_timestamp = -1;
            }
        }
        reply
    });
}
