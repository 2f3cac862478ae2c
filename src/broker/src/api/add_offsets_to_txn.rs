//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use shardlog_cluster::OFFSETS_TOPIC;
use shardlog_cluster::access::Operation;
use shardlog_wire::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use shardlog_wire::{ErrorCode, code_of};

use super::Context;
use super::group_fields::name;
use super::transaction_fields::{add, identity};
use crate::coordinators;
use crate::security::On;

pub async fn handle(cx: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let outcome = async {
        cx.rights.demand(Operation::Write, On::Transaction(&request.transactional_id))?;
        cx.rights.demand(Operation::Read, On::Group(&request.group_id))?;
        // A producer may get here before any consumer has looked for its coordinator.
        _ = cx.create_internal_topic(&cx.config.groups.topic).await;
        let place = coordinators::locate(&cx.shard.view(), OFFSETS_TOPIC, &request.group_id);
        let partition = (OFFSETS_TOPIC.into(), place.ok_or(ErrorCode::CoordinatorNotAvailable)?.0.index);
        let producer = identity(request.producer_id, request.producer_epoch);
        add(cx, name(&request.transactional_id), producer, vec![partition], false).await.remove(0)
    };
    AddOffsetsToTxnResponse::default().with_error_code(code_of(&outcome.await))
}
