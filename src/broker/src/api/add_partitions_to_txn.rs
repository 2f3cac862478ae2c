//! AddPartitionsToTxn. Clients send up to v3. From v4 it is a leader's, for several transactions, and may only ask.

use futures_util::{StreamExt, stream};
use shardlog_coordinator::transactions::Identity;
use shardlog_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use shardlog_wire::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use shardlog_wire::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use shardlog_wire::{StrBytes, code_of};

use super::Context;
use super::group_fields::name;
use super::transaction_fields::{add, identity};
use crate::plane::significant;

const TRANSACTIONS_AT_ONCE: usize = 512;

pub async fn handle(cx: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    if cx.version < 4 {
        let producer = identity(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let results =
            one(cx, &request.v3_and_below_transactional_id, producer, &request.v3_and_below_topics, false);
        return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.await);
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
    let mut outcomes = add(cx, name(id), producer, partitions.collect(), only_verify).await.into_iter();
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
