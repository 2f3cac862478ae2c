//! A leader's question to a transaction's coordinator: is this partition in it?

use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_cluster::{Backoff, TRANSACTIONS_TOPIC};
use shardlog_coordinator::Name;
use shardlog_coordinator::transactions::{Answer, Identity, Request};
use shardlog_shards::task;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use shardlog_wire::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::courier::{self, Couriers, Errand, Lanes};
use crate::api::topic_name;
use crate::coordinators;
use crate::shard::Shard;

/// How long a question is repeated while its coordinator is changing or busy. Its batches hold memory meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSES: Backoff = Backoff::from_millis(2, 100);

/// How a partition comes to be in a transaction, which goes by the request's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Joining {
    /// The client has added it.
    Before,
    /// The same, and the client knows `TransactionAbortable`.
    BeforeOrAbort,
    /// Writing to it adds it (KIP-890).
    ByWriting,
}

/// The transaction that a request says its batches belong to.
#[derive(Debug)]
pub(crate) struct Claim {
    pub id: Name,
    pub joining: Joining,
}

#[derive(Clone)]
pub(super) struct Confirmation {
    id: Name,
    producer: Identity,
    partition: (Name, i32),
    only_verify: bool,
}

/// An error is one for the client, or else `CoordinatorNotAvailable`.
pub(crate) async fn confirm(
    shard: &Rc<Shard>,
    claim: &Claim,
    producer: Identity,
    partition: (Name, i32),
) -> Result<(), ErrorCode> {
    let only_verify = claim.joining != Joining::ByWriting;
    let question = Confirmation { id: claim.id.clone(), producer, partition, only_verify };
    let (began, mut pause) = (Instant::now(), None);
    loop {
        match ask(shard, question.clone()).await {
            Err(ErrorCode::ProducerFenced) => return Err(ErrorCode::InvalidProducerEpoch),
            Err(ErrorCode::TransactionAbortable) if claim.joining == Joining::Before => {
                return Err(ErrorCode::InvalidTxnState);
            }
            Err(code) if code.is_retriable() || code == ErrorCode::ConcurrentTransactions => {}
            outcome => return outcome,
        }
        if began.elapsed() > PATIENCE {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        task::sleep(PAUSES.advance(&mut pause)).await;
    }
}

async fn ask(shard: &Rc<Shard>, question: Confirmation) -> Result<(), ErrorCode> {
    let (partition, _) = coordinators::locate(&shard.view(), TRANSACTIONS_TOPIC, &question.id)
        .ok_or(ErrorCode::NotCoordinator)?;
    let leader = shard.view().leader_of(partition).ok_or(ErrorCode::NotCoordinator)?;
    if leader != shard.resources.config.node_id {
        return courier::send(shard, leader, partition, question).await;
    }
    let Confirmation { id, producer, partition, only_verify } = question;
    match super::submit(shard, id, Request::Add { producer, partitions: vec![partition], only_verify })
        .await?
    {
        Answer::Each(outcomes) => outcomes.into_iter().collect(),
        other => unreachable!("an addition was answered with {other:?}"),
    }
}

impl Errand for Confirmation {
    type Request = AddPartitionsToTxnRequest;
    const VERSION: i16 = 5;

    fn lanes(couriers: &Couriers) -> &Lanes<Self> {
        &couriers.confirmations
    }

    fn request(errands: &[Self]) -> Self::Request {
        let transactions =
            errands.iter().map(|Self { id, producer, partition: (topic, index), only_verify }| {
                let topic = AddPartitionsToTxnTopic::default().with_name(topic_name(topic));
                AddPartitionsToTxnTransaction::default()
                    .with_transactional_id(shardlog_wire::StrBytes::from(id.to_string()).into())
                    .with_producer_id(producer.id.0.into())
                    .with_producer_epoch(producer.epoch)
                    .with_verify_only(*only_verify)
                    .with_topics(vec![topic.with_partitions(vec![*index])])
            });
        AddPartitionsToTxnRequest::default().with_transactions(transactions.collect())
    }

    fn codes(response: AddPartitionsToTxnResponse) -> Vec<i16> {
        let topics = response.results_by_transaction.into_iter().flat_map(|it| it.topic_results);
        topics.flat_map(|it| it.results_by_partition).map(|it| it.partition_error_code).collect()
    }
}
