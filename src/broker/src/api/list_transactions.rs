//! ListTransactions: those that this broker coordinates. v1 filters by age, and v2 by a pattern for the id.

use foldhash::HashSet;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::transactions::Phase;
use shardlog_coordinator::{Name, Pattern};
use shardlog_wire::messages::list_transactions_response::TransactionState;
use shardlog_wire::messages::{ListTransactionsRequest, ListTransactionsResponse};
use shardlog_wire::{ErrorCode, code_of, now_ms};

use super::Context;
use super::reply::text;
use crate::coordinators;
use crate::security::On;
use crate::transactions::Transactions;

/// Kafka knows these too, and nothing here is ever in them.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(cx: &Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let pattern =
        request.transactional_id_pattern.as_deref().filter(|text| !text.is_empty()).map(Pattern::new);
    let Ok(pattern) = pattern.transpose() else {
        return ListTransactionsResponse::default()
            .with_error_code(ErrorCode::InvalidRegularExpression.code());
    };
    let look = |it: &Transactions| {
        it.list().map(|(id, it)| (id.clone(), it.producer.id, it.phase, it.started_ms)).collect()
    };
    let found = coordinators::list(&cx.shard, look).await;
    let response = ListTransactionsResponse::default().with_error_code(code_of(&found));

    let states: HashSet<_> = request.state_filters.iter().map(|state| state.to_string()).collect();
    let is_known = |state: &str| OTHER_STATES.contains(&state) || Phase::ALL.iter().any(|it| it.1 == state);
    let unknown = states.iter().filter(|state| !is_known(state)).map(text).collect();
    let producers: HashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (least_ms, now_ms) = (request.duration_filter, now_ms());
    let mut found: Vec<(Name, _, Phase, Option<i64>)> = found.unwrap_or_default();
    found.retain(|(id, ..)| cx.rights.may(Operation::Describe, On::Transaction(id)));
    // A pattern may take long over many ids.
    let filter = move || {
        found.retain(|(id, producer, phase, started_ms)| {
            (states.is_empty() || states.contains(phase.name()))
                && (producers.is_empty() || producers.contains(&producer.0))
                && (least_ms < 0 || now_ms - started_ms.unwrap_or(-1) > least_ms)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
        });
        found
    };
    let listed =
        cx.shard.resources.background_pool.run(filter).await.into_iter().map(|(id, producer, phase, _)| {
            TransactionState::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(producer.0.into())
                .with_transaction_state(phase.name().into())
        });
    response.with_unknown_state_filters(unknown).with_transaction_states(listed.collect())
}
