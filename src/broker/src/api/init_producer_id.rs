//! InitProducerId. From v3 a producer may present its id and epoch: a transactional one then gets the next epoch,
//! and an idempotent one a new id all the same, as in Kafka.

use shardlog_coordinator::transactions::{Identity, Request};
use shardlog_wire::messages::{InitProducerIdRequest, InitProducerIdResponse};
use shardlog_wire::{ErrorCode, code_of};

use super::Context;
use super::group_fields::name;
use super::transaction_fields::{ask_for_producer, for_version, identity, new_producer_id, to_wire};

pub async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let (held, timeout_ms) =
        (identity(request.producer_id, request.producer_epoch), request.transaction_timeout_ms);
    let outcome = match request.transactional_id {
        _ if (held.id.0 == -1) != (held.epoch == -1) => Err(ErrorCode::InvalidRequest),
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(id) => {
            let held = (held.epoch != -1).then_some(held);
            ask_for_producer(cx, name(&id), |fresh| Request::Init { timeout_ms, held, fresh }).await
        }
        None => match cx.rights.demand_to_produce().await {
            Ok(()) => new_producer_id(cx).await.map(|id| Identity { id, epoch: 0 }),
            Err(code) => Err(code),
        },
    };
    let (id, epoch) = to_wire(outcome.ok());
    InitProducerIdResponse::default()
        .with_error_code(code_of(&outcome.map_err(for_version(cx, 4))))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}
