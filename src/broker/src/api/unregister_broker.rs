//! UnregisterBroker. Unlike Kafka, the controller refuses it while the broker holds replicas.

use shardlog_cluster::access::Operation;
use shardlog_wire::BrokerId;
use shardlog_wire::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::Context;
use super::reply::status;
use crate::security::On;

pub async fn handle(cx: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let outcome = async {
        cx.rights.require(Operation::Alter, On::Cluster)?;
        cx.controller.unregister(BrokerId(request.broker_id.0)).await
    };
    let (code, message) = status(&outcome.await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
