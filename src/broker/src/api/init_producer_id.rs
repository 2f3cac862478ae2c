//! InitProducerId, for idempotent producers. From v3 one may present its old id; it gets a new one all
//! the same, as in Kafka.

use shardlog_wire::messages::{InitProducerIdRequest, InitProducerIdResponse};
use shardlog_wire::{ErrorCode, ProducerId, code_of};

use super::Context;

pub async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = match request.transactional_id {
        _ if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            Err(ErrorCode::InvalidRequest)
        }
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        // There are no transactions, so the error is one that says not to retry.
        Some(_) => Err(ErrorCode::UnsupportedVersion),
        None => cx.controller.new_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress),
    };
    InitProducerIdResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(ProducerId::to_wire(outcome.ok()).into())
        .with_producer_epoch(if outcome.is_ok() { 0 } else { -1 })
}
