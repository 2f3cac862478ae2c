//! FindCoordinator. From v4 one request asks for many keys.
//!
//! The first request creates the coordinators' topic. Kafka then has the client try again; here it waits.

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Endpoint, Refusal};
use shardlog_wire::messages::find_coordinator_response::Coordinator;
use shardlog_wire::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use shardlog_wire::{BrokerId, ErrorCode, StrBytes};

use super::Context;
use super::reply::{broker_id, status, text};
use crate::config::InternalTopic;
use crate::coordinators;
use crate::security::On;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn handle(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let check = |key: &str| match request.key_type {
        GROUP => cx.rights.require(Operation::Describe, On::Group(key)),
        TRANSACTION => cx.rights.require(Operation::Describe, On::Transaction(key)),
        _ => Ok(()),
    };
    let keys = if cx.version >= 4 { request.coordinator_keys } else { vec![request.key] };
    let verdicts = Vec::from_iter(keys.iter().map(|key| check(key)));
    let served = match request.key_type {
        // A stranger has no topic made.
        _ if verdicts.iter().all(Result::is_err) => Ok(""),
        GROUP => ensure(cx, &cx.config.groups.topic).await,
        TRANSACTION => ensure(cx, &cx.config.transactions.topic).await,
        other => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("This broker has no coordinators of type {other}."),
        )),
    };
    let answer = |(key, verdict): (StrBytes, Result<(), Refusal>)| {
        let found = verdict.and(served.clone()).and_then(|topic| coordinator_of(cx, topic, &key));
        let (error_code, error_message) = status(&found);
        let (id, endpoint) = found.ok().unzip();
        Coordinator::default()
            .with_key(key)
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_node_id(broker_id(id))
            .with_port(endpoint.as_ref().map_or(-1, |endpoint| endpoint.port.into()))
            .with_host(endpoint.map(|endpoint| text(endpoint.host)).unwrap_or_default())
    };
    let (response, mut answers) =
        (FindCoordinatorResponse::default(), keys.into_iter().zip(verdicts).map(answer));
    if cx.version >= 4 {
        return response.with_coordinators(answers.collect());
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } =
        answers.next().expect("it has one key");
    response
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

/// Returns its name.
async fn ensure(cx: &Context, topic: &InternalTopic) -> Result<&'static str, Refusal> {
    cx.create_internal_topic(topic).await.map(|()| topic.name).map_err(|refusal| {
        let why = format!("{} cannot be created: {refusal}", topic.name);
        tracing::warn!("{why}");
        Refusal::new(ErrorCode::CoordinatorNotAvailable, why)
    })
}

fn coordinator_of(cx: &Context, topic: &str, key: &str) -> Result<(BrokerId, Endpoint), Refusal> {
    let view = cx.shard.view();
    let found = coordinators::locate(&view, topic, key).and_then(|(partition, _)| {
        let leader = view.image.partition(partition)?.leader?;
        Some((leader, view.image.brokers.get(&leader)?.endpoints.get(cx.listener_name())?.clone()))
    });
    found.ok_or_else(|| {
        Refusal::new(ErrorCode::CoordinatorNotAvailable, "The coordinator's partition has no leader.")
    })
}
