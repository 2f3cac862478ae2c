//! AddPartitionsToTxn. Clients send up to v3. From v4 it is a leader's, for several transactions, and may only ask.

use futures_util::{StreamExt, stream};
use shardlog_cluster::access::Operation;
use shardlog_cluster::is_internal_topic;
use shardlog_coordinator::transactions::Identity;
use shardlog_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use shardlog_wire::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use shardlog_wire::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use shardlog_wire::{ErrorCode, StrBytes, code_of};

use super::Context;
use super::group_fields::name;
use super::transaction_fields::{add, identity};
use crate::plane::significant;
use crate::security::On;

const TRANSACTIONS_AT_ONCE: usize = 512;

pub async fn handle(cx: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    if cx.version < 4 {
        let producer = identity(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let results =
            one(cx, &request.v3_and_below_transactional_id, producer, &request.v3_and_below_topics, false);
        return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.await);
    }
    if let Err(code) = cx.rights.demand(Operation::ClusterAction, On::Cluster) {
        return AddPartitionsToTxnResponse::default().with_error_code(code.code());
    }
    let each = stream::iter(&request.transactions).map(async |it| {
        let results = one(
            cx,
            &it.transactional_id,
            identity(it.producer_id, it.producer_epoch),
            &it.topics,
            it.verify_only,
        );
        AddPartitionsToTxnResult::default()
            .with_transactional_id(it.transactional_id.clone())
            .with_topic_results(results.await)
    });
    AddPartitionsToTxnResponse::default()
        .with_results_by_transaction(each.buffered(TRANSACTIONS_AT_ONCE).collect().await)
}

/// One for each partition, unless the client may add them all.
fn refusals(
    cx: &Context,
    id: &str,
    topics: &[AddPartitionsToTxnTopic],
) -> Option<Vec<Result<(), ErrorCode>>> {
    let may_transact = cx.rights.demand(Operation::Write, On::Transaction(id));
    let check = |name: &str| {
        may_transact?;
        // A group's partition is added by AddOffsetsToTxn, which asks for the right to that group.
        if is_internal_topic(name) {
            return Err(ErrorCode::TopicAuthorizationFailed);
        }
        cx.rights.demand(Operation::Write, On::Topic(name))
    };
    let verdicts = Vec::from_iter(topics.iter().map(|topic| check(&topic.name)));
    let each = topics.iter().zip(&verdicts).flat_map(|(topic, verdict)| {
        topic.partitions.iter().map(|_| verdict.and(Err(ErrorCode::OperationNotAttempted)))
    });
    (may_transact.is_err() || verdicts.iter().any(Result::is_err)).then(|| each.collect())
}

async fn one(
    cx: &Context,
    id: &StrBytes,
    producer: Identity,
    topics: &[AddPartitionsToTxnTopic],
    only_verify: bool,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let partitions = topics.iter().flat_map(|topic| {
        std::iter::repeat(significant(&topic.name).into()).zip(topic.partitions.iter().copied())
    });
    let refusals = (cx.version < 4).then(|| refusals(cx, id, topics)).flatten();
    let mut outcomes = match refusals {
        Some(refusals) => refusals.into_iter(),
        None => add(cx, name(id), producer, partitions.collect(), only_verify).await.into_iter(),
    };
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref()).map(|(&index, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code_of(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}
