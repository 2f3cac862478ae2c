//! UnregisterBroker. Unlike Kafka, the controller refuses it while the broker holds replicas.

use shardlog_wire::BrokerId;
use shardlog_wire::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::Context;
use super::reply::status;

pub async fn handle(cx: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let (code, message) = status(&cx.controller.unregister(BrokerId(request.broker_id.0)).await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
