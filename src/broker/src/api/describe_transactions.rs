//! DescribeTransactions.

use indexmap::IndexSet;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::transactions::State;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_transactions_response::{TopicData, TransactionState};
use shardlog_wire::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::Context;
use super::group_fields::name;
use super::reply::{ask_about_valid, topic_name};
use crate::coordinators;
use crate::security::On;
use crate::transactions::Transactions;

pub async fn handle(cx: &Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let ids: IndexSet<_> = request.transactional_ids.iter().collect();
    let look = |it: &Transactions, _: &_, id: &str, ()| it.describe(id).cloned();
    let checked = ids
        .iter()
        .map(|id| cx.rights.demand(Operation::Describe, On::Transaction(id)).map(|()| (name(id), ())));
    let read = async |allowed| coordinators::read(&cx.shard, allowed, look).await;
    let found = ask_about_valid(checked.collect(), read).await;
    let states = ids.into_iter().zip(found).map(|(id, found)| {
        let state = match found.and_then(|state| state.ok_or(ErrorCode::TransactionalIdNotFound)) {
            _ if id.is_empty() => {
                TransactionState::default().with_error_code(ErrorCode::InvalidRequest.code())
            }
            Ok(state) => describe(cx, &state),
            Err(code) => TransactionState::default().with_error_code(code.code()),
        };
        state.with_transactional_id(id.clone())
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn describe(cx: &Context, state: &State) -> TransactionState {
    let topics = state.partitions.by_topic().iter();
    let topics = topics.filter(|(topic, _)| cx.rights.may(Operation::Describe, On::Topic(topic))).map(
        |(topic, indexes)| {
            TopicData::default()
                .with_topic(topic_name(topic))
                .with_partitions(indexes.iter().copied().collect())
        },
    );
    TransactionState::default()
        .with_transaction_state(state.phase.name().into())
        .with_transaction_timeout_ms(state.timeout_ms)
        .with_transaction_start_time_ms(state.started_ms.unwrap_or(-1))
        .with_producer_id(state.producer.id.0.into())
        .with_producer_epoch(state.producer.epoch)
        .with_topics(topics.collect())
}
