//! Transactions as their coordinators see them, and as the partitions do (KIP-664).

use std::time::Duration;

use shardlog_wire::ApiKey;
use shardlog_wire::messages::describe_producers_request::TopicRequest;
use shardlog_wire::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use shardlog_wire::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest, WriteTxnMarkersRequest,
};

use super::Admin;
use crate::cluster::Lane;
use crate::config::require;
use crate::connection::Connection;
use crate::coordinator::Coordinator;
use crate::error::{check, omitted};
use crate::{BrokerId, Error, ErrorCode, LeaderEpoch, Offset, ProducerId, Result, TopicPartition, text};

const STATE_TOPIC: &str = "__transaction_state";

/// Which transactional ids to list. The default is all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TransactionFilter {
    /// Those in one of these [states](TransactionListing::state).
    pub states: Vec<String>,
    /// Those of one of these producers.
    pub producer_ids: Vec<ProducerId>,
    /// Those whose last transaction began longer ago than this. Needs Kafka 3.8.
    pub older_than: Option<Duration>,
    /// Those that this regular expression matches whole. Needs Kafka 4.1.
    pub id_pattern: Option<String>,
}

/// A transactional id, as a list of them shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionListing {
    pub id: String,
    pub coordinator: BrokerId,
    pub producer_id: ProducerId,
    /// `Empty`, `Ongoing`, `PrepareCommit`, `PrepareAbort`, `PrepareEpochFence`, `CompleteCommit` or
    /// `CompleteAbort`.
    pub state: String,
}

/// A transactional id and its last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionInfo {
    pub id: String,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    /// See [`TransactionListing::state`].
    pub state: String,
    pub timeout: Duration,
    /// Milliseconds since 1970.
    pub start_time: Option<i64>,
    /// Those that still wait for its outcome, in order.
    pub partitions: Vec<TopicPartition>,
}

impl TransactionInfo {
    /// Whether its coordinator has yet to see it through.
    pub fn is_open(&self) -> bool {
        !matches!(self.state.as_str(), "Empty" | "CompleteCommit" | "CompleteAbort" | "Dead")
    }
}

/// What a partition remembers of an idempotent or transactional producer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    /// Milliseconds since 1970.
    pub last_timestamp: Option<i64>,
    /// That of its last marker.
    pub coordinator_epoch: Option<LeaderEpoch>,
    /// The first offset of the transaction that it has open here.
    pub transaction_start: Option<Offset>,
}

/// Which transactions [`Admin::abort_transaction`] may abort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abort {
    /// Only one that no coordinator will ever end.
    IfHanging,
    /// Any. Its producer may go on to commit it, which then holds only in its other partitions.
    Forced,
}

impl Admin {
    /// The transactional ids of all running brokers, in order.
    pub async fn list_transactions(&self, filter: &TransactionFilter) -> Result<Vec<TransactionListing>> {
        self.cluster.retry("listing transactions", || self.try_list_transactions(filter)).await
    }

    async fn try_list_transactions(&self, filter: &TransactionFilter) -> Result<Vec<TransactionListing>> {
        let millis = |age: Duration| age.as_millis().try_into().unwrap_or(i64::MAX);
        let request = ListTransactionsRequest::default()
            .with_state_filters(filter.states.iter().map(|state| text(state)).collect())
            .with_producer_id_filters(filter.producer_ids.iter().map(|id| id.0.into()).collect())
            .with_duration_filter(filter.older_than.map_or(-1, millis))
            .with_transactional_id_pattern(filter.id_pattern.as_deref().map(text));
        let oldest_version = if filter.id_pattern.is_some() { 2 } else { filter.older_than.is_some().into() };
        self.cluster.describe(Some([].into()), false).await?;
        let mut listed = Vec::new();
        for broker in self.cluster.brokers() {
            let connection = self.cluster.broker(broker, Lane::Prompt).await?;
            if connection.versions().highest::<ListTransactionsRequest>(2)? < oldest_version {
                return Err(Error::Unsupported(ApiKey::ListTransactions));
            }
            let response = connection.call(&request, 2).await?;
            check(response.error_code, None, format_args!("the transactions of broker {broker}"))?;
            if let Some(state) = response.unknown_state_filters.first() {
                return Err(Error::Invalid(format!(
                    "{:?} is not a state of transactions, such as Ongoing or CompleteCommit",
                    state.as_str()
                )));
            }
            listed.extend(response.transaction_states.into_iter().map(|it| TransactionListing {
                id: it.transactional_id.to_string(),
                coordinator: broker,
                producer_id: ProducerId(it.producer_id.0),
                state: it.transaction_state.to_string(),
            }));
        }
        listed.sort_by(|one, other| one.id.cmp(&other.id));
        // One whose coordinator moves can be listed by both.
        listed.dedup_by(|one, other| one.id == other.id);
        Ok(listed)
    }

    /// Fails with [`ErrorCode::TransactionalIdNotFound`] if there is no such id.
    pub async fn describe_transaction(&self, id: &str) -> Result<TransactionInfo> {
        require(!id.is_empty(), "a transactional id cannot be empty")?;
        let coordinator = Coordinator::of_transaction(&self.cluster, id);
        self.cluster.retry("describing a transaction", || try_describe(&coordinator)).await
    }

    /// The producers that a partition's leader remembers, by id.
    pub async fn describe_producers(&self, partition: &TopicPartition) -> Result<Vec<ProducerInfo>> {
        let attempt = || async { producers(&self.leader(partition).await?, partition).await };
        self.cluster.retry("describing producers", attempt).await
    }

    /// Aborts, in this partition alone, the transaction that starts at `start`, and returns its producer.
    /// This is for a hanging transaction, which holds `read_committed` consumers back for good.
    ///
    /// Fails with [`Error::Invalid`] if none starts there, and with [`Error::NotHanging`] as `abort` says.
    pub async fn abort_transaction(
        &self,
        partition: &TopicPartition,
        start: Offset,
        abort: Abort,
    ) -> Result<ProducerInfo> {
        let attempt = || async {
            let leader = self.leader(partition).await?;
            let mut producer = producer_open_at(&leader, partition, start).await?;
            if abort == Abort::IfHanging {
                self.require_hanging(partition, producer.id).await?;
                // It may have ended in good order just now, and the marker would abort the next one.
                producer = producer_open_at(&leader, partition, start).await?;
            }
            write_abort_marker(&leader, partition, &producer).await.map(|()| producer)
        };
        self.cluster.retry("aborting a transaction", attempt).await
    }

    async fn require_hanging(&self, partition: &TopicPartition, producer: ProducerId) -> Result<()> {
        let filter = TransactionFilter { producer_ids: vec![producer], ..TransactionFilter::default() };
        // A list lacks the ids of a coordinator that is down or moving, and those would seem to hang.
        let before = self.coordinator_epochs().await?;
        let listed = self.try_list_transactions(&filter).await?;
        if self.coordinator_epochs().await? != before {
            return Err(Error::refused(ErrorCode::CoordinatorNotAvailable, STATE_TOPIC));
        }
        for TransactionListing { id, .. } in listed {
            let info = try_describe(&Coordinator::of_transaction(&self.cluster, &id)).await?;
            let is_elsewhere = info.state == "Ongoing" && !info.partitions.contains(partition);
            if info.is_open() && !is_elsewhere {
                return Err(Error::NotHanging { transactional_id: id, state: info.state });
            }
        }
        Ok(())
    }

    /// Fails while any coordinator of transactions is missing.
    async fn coordinator_epochs(&self) -> Result<Vec<Option<LeaderEpoch>>> {
        let metadata = self.cluster.metadata(&[STATE_TOPIC]).await?;
        match metadata.topic(STATE_TOPIC) {
            Err(Error::UnknownTopic(_)) => Ok(Vec::new()),
            Err(error) => Err(error),
            Ok(topic) if topic.partitions.iter().any(|info| info.leader.is_none()) => {
                Err(Error::refused(ErrorCode::CoordinatorNotAvailable, STATE_TOPIC))
            }
            Ok(topic) => Ok(topic.partitions.iter().map(|info| info.leader_epoch).collect()),
        }
    }

    async fn leader(&self, partition: &TopicPartition) -> Result<Connection> {
        let leader = self.cluster.metadata(&[&*partition.topic]).await?.route(partition)?.leader;
        let leader = leader.ok_or_else(|| Error::refused(ErrorCode::LeaderNotAvailable, partition))?;
        self.cluster.broker(leader, Lane::Prompt).await
    }
}

async fn try_describe(coordinator: &Coordinator) -> Result<TransactionInfo> {
    let request =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![coordinator.key.clone().into()]);
    let found = coordinator.call(&request, 0).await?.transaction_states.pop();
    let found = found.ok_or_else(|| omitted(coordinator))?;
    coordinator.check(found.error_code)?;
    let mut partitions = Vec::new();
    for topic in &found.topics {
        partitions
            .extend(topic.partitions.iter().map(|&index| TopicPartition::new(topic.topic.as_str(), index)));
    }
    partitions.sort();
    Ok(TransactionInfo {
        id: coordinator.key.to_string(),
        producer_id: ProducerId(found.producer_id.0),
        producer_epoch: found.producer_epoch,
        state: found.transaction_state.to_string(),
        timeout: Duration::from_millis(found.transaction_timeout_ms.max(0) as u64),
        start_time: Some(found.transaction_start_time_ms).filter(|&time| time >= 0),
        partitions,
    })
}

async fn producers(leader: &Connection, partition: &TopicPartition) -> Result<Vec<ProducerInfo>> {
    let topic = TopicRequest::default()
        .with_name(text(&partition.topic).into())
        .with_partition_indexes(vec![partition.partition]);
    let response = leader.call(&DescribeProducersRequest::default().with_topics(vec![topic]), 0).await?;
    let answer = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
    let answer = answer.ok_or_else(|| omitted(partition))?;
    check(answer.error_code, answer.error_message.as_ref(), partition)?;
    let producers = answer.active_producers.iter().map(|it| ProducerInfo {
        id: ProducerId(it.producer_id.0),
        epoch: it.producer_epoch as i16,
        last_sequence: Some(it.last_sequence).filter(|&sequence| sequence >= 0),
        last_timestamp: Some(it.last_timestamp).filter(|&time| time >= 0),
        coordinator_epoch: LeaderEpoch::from_wire(it.coordinator_epoch),
        transaction_start: Offset::from_wire(it.current_txn_start_offset),
    });
    let mut producers: Vec<_> = producers.collect();
    producers.sort_by_key(|producer| producer.id);
    Ok(producers)
}

async fn producer_open_at(
    leader: &Connection,
    partition: &TopicPartition,
    start: Offset,
) -> Result<ProducerInfo> {
    let producers = producers(leader, partition).await?;
    let oldest = producers.iter().filter_map(|producer| producer.transaction_start).min();
    producers.into_iter().find(|producer| producer.transaction_start == Some(start)).ok_or_else(|| {
        Error::Invalid(match oldest {
            Some(oldest) => format!(
                "no open transaction starts at offset {start} of {partition}; the oldest starts at {oldest}"
            ),
            None => format!("{partition} has no open transaction"),
        })
    })
}

async fn write_abort_marker(
    leader: &Connection,
    partition: &TopicPartition,
    producer: &ProducerInfo,
) -> Result<()> {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(text(&partition.topic).into())
        .with_partition_indexes(vec![partition.partition]);
    // The epochs that the partition already has, so that neither producer nor coordinator is fenced.
    let marker = WritableTxnMarker::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch)
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or_default().0)
        .with_transaction_result(false)
        .with_topics(vec![topic]);
    let response = leader.call(&WriteTxnMarkersRequest::default().with_markers(vec![marker]), 1).await?;
    let topics = response.markers.iter().flat_map(|marker| &marker.topics);
    let answer = topics.flat_map(|topic| &topic.partitions).next().ok_or_else(|| omitted(partition))?;
    check(answer.error_code, None, partition)
}
