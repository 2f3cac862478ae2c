//! EndTxn. The reply comes once the outcome is committed, and the markers follow. From v5 it gives the producer its
//! next epoch (KIP-890).

use shardlog_coordinator::transactions::Request;
use shardlog_wire::code_of;
use shardlog_wire::messages::{EndTxnRequest, EndTxnResponse};

use super::Context;
use super::group_fields::name;
use super::transaction_fields::{ask_for_producer, for_version, identity, to_wire};

pub async fn handle(cx: &Context, request: EndTxnRequest) -> EndTxnResponse {
    let (producer, commits) = (identity(request.producer_id, request.producer_epoch), request.committed);
    let bumps_epoch = cx.version >= 5;
    let end = |fresh| Request::End { producer, commits, bumps_epoch, fresh };
    let outcome =
        ask_for_producer(cx, name(&request.transactional_id), end).await.map_err(for_version(cx, 2));
    let (id, epoch) = to_wire(outcome.ok().filter(|_| bumps_epoch));
    EndTxnResponse::default()
        .with_error_code(code_of(&outcome))
        .with_producer_id(id)
        .with_producer_epoch(epoch)
}
