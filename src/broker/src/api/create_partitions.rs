//! CreatePartitions. The reply comes once every shard serves the new partitions.

use std::collections::HashSet;

use shardlog_cluster::Growth;
use shardlog_cluster::access::Operation;
use shardlog_wire::messages::create_partitions_response::CreatePartitionsTopicResult;
use shardlog_wire::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::Context;
use super::reply::{ask_about_valid, from_wire_ids, mode, status};
use crate::security::On;

pub async fn handle(cx: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let growths = request.topics.iter().map(|topic| Growth {
        name: topic.name.to_string(),
        count: topic.count,
        assignments: topic
            .assignments
            .as_ref()
            .map(|all| all.iter().map(|it| from_wire_ids(&it.broker_ids)).collect()),
    });
    let checked = growths.map(|it| cx.rights.require(Operation::Alter, On::Topic(&it.name)).map(|()| it));
    let grow = async |allowed| cx.controller.grow_topics(allowed, mode(request.validate_only)).await;
    let outcomes = ask_about_valid(checked.collect(), grow).await;
    let mut answered = HashSet::new();
    let results = request.topics.iter().zip(outcomes).filter(|(topic, _)| answered.insert(&topic.name));
    let results = results.map(|(topic, outcome)| {
        let (code, message) = status(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
