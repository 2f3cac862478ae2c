//! Envelope, which carries what other brokers ask of the controller. It is not advertised, and its contents are
//! shardlog's own.

use shardlog_cluster::access::Operation;
use shardlog_wire::messages::{EnvelopeRequest, EnvelopeResponse};
use shardlog_wire::{ErrorCode, code_of};

use super::Context;
use crate::security::On;

pub async fn handle(cx: &Context, request: EnvelopeRequest) -> EnvelopeResponse {
    let is_broker = cx.rights.demand(Operation::ClusterAction, On::Cluster).is_ok();
    let outcome = match request.request_principal {
        Some(principal) if is_broker && cx.serves_brokers() => {
            cx.controller.open_envelope(&principal, &request.request_data).await
        }
        _ => Err(ErrorCode::ClusterAuthorizationFailed),
    };
    EnvelopeResponse::default()
        .with_error_code(code_of(&outcome))
        .with_response_data(outcome.ok().map(Into::into))
}
