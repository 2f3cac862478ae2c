//! ConsumerGroupHeartbeat (KIP-848). From v1 the client makes its member id, and may subscribe by a regex.

use std::time::Duration;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Feature, Refusal};
use shardlog_coordinator::{Answer, Assignor, Beat, Beaten, Name, Partition, Pattern, Request};
use shardlog_wire::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use shardlog_wire::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use shardlog_wire::{ErrorCode, StrBytes, TopicId};

use super::Context;
use super::group_fields::name;
use super::reply::{status, text};
use crate::groups;
use crate::security::On;

pub async fn handle(cx: &Context, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let outcome = beat(cx, request).await;
    let (code, message) = status(&outcome);
    let response =
        ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message);
    let Ok((member_id, Beaten { epoch, interval, assignment })) = outcome else { return response };
    let by_topic = |partitions: Vec<Partition>| {
        let topics = partitions.chunk_by(|one, next| one.0 == next.0).map(|same| {
            TopicPartitions::default()
                .with_topic_id(same[0].0.0)
                .with_partitions(same.iter().map(|it| it.1).collect())
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    response
        .with_member_id(Some(text(member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval.as_millis() as i32)
        .with_assignment(assignment.map(by_topic))
}

async fn beat(cx: &Context, request: ConsumerGroupHeartbeatRequest) -> Result<(Name, Beaten), Refusal> {
    if cx.image().level_of(Feature::Groups) == 0 {
        return Err(Refusal::new(
            ErrorCode::UnsupportedVersion,
            "The feature group.version is 0; use group.protocol=classic.",
        ));
    }
    cx.rights.require(Operation::Read, On::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        cx.rights.require(Operation::Describe, On::Topic(topic))?;
    }
    check(cx, &request).map_err(|why| Refusal::new(ErrorCode::InvalidRequest, why))?;
    let assignor = request
        .server_assignor
        .as_deref()
        .map(|name| Assignor::named(name).ok_or(ErrorCode::UnsupportedAssignor));
    let assignor = assignor.transpose().map_err(|code| explain(cx, code))?;
    if let Some(Err(why)) = request.subscribed_topic_regex.as_deref().map(Pattern::new) {
        let why = format!("SubscribedTopicRegex is not a valid regular expression: {why}.");
        return Err(Refusal::new(ErrorCode::InvalidRegularExpression, why));
    }
    let member_id: Name = if request.member_id.is_empty() {
        TopicId::random().to_string().into()
    } else {
        name(&request.member_id)
    };
    let owned = request.topic_partitions.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|&index| (TopicId(topic.topic_id), index)))
            .collect()
    });
    let beat = Beat {
        member_id: member_id.clone(),
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_ref().map(name),
        rack: request.rack_id.as_ref().map(name),
        client_id: cx.client_id.as_str().into(),
        client_host: cx.client_host().into(),
        rebalance_timeout: Some(request.rebalance_timeout_ms)
            .filter(|&ms| ms != -1)
            .map(|ms| Duration::from_millis(ms.max(0) as u64)),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|topics| topics.iter().map(|it| name(it)).collect()),
        regex: request.subscribed_topic_regex.as_ref().map(name),
        viewer: cx.rights.as_viewer(),
        assignor,
        owned,
    };
    match groups::submit(&cx.shard, name(&request.group_id), Request::Beat(beat)).await {
        Ok(Answer::Beaten(beaten)) => Ok((member_id, beaten)),
        Ok(other) => unreachable!("a heartbeat was answered with {other:?}"),
        Err(code) => Err(explain(cx, code)),
    }
}

fn check(cx: &Context, request: &ConsumerGroupHeartbeatRequest) -> Result<(), &'static str> {
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let is_join = request.member_epoch == 0;
    let rules = [
        (is_blank(&request.member_id) && (cx.version >= 1 || !is_join), "MemberId can't be empty."),
        (is_blank(&request.group_id), "GroupId can't be empty."),
        (request.instance_id.as_ref().is_some_and(is_blank), "InstanceId can't be empty."),
        (request.rack_id.as_ref().is_some_and(is_blank), "RackId can't be empty."),
        (
            is_join && request.rebalance_timeout_ms == -1,
            "RebalanceTimeoutMs must be provided in first request.",
        ),
        (
            is_join && request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()),
            "TopicPartitions must be empty when (re-)joining.",
        ),
        (
            is_join && request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none(),
            "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining.",
        ),
        (request.member_epoch == -2 && request.instance_id.is_none(), "InstanceId can't be null."),
        (request.member_epoch < -2, "MemberEpoch is invalid."),
    ];
    rules.into_iter().find(|(is_broken, _)| *is_broken).map_or(Ok(()), |(_, why)| Err(why))
}

/// Clients show these to people.
fn explain(cx: &Context, code: ErrorCode) -> Refusal {
    let why = match code {
        ErrorCode::UnsupportedAssignor => {
            let names = Vec::from_iter(cx.config.groups.coordinator.assignors.iter().map(|it| it.name()));
            format!("The assignor is not supported. Supported assignors: {}.", names.join(", "))
        }
        ErrorCode::GroupIdNotFound => {
            "There is no such consumer group. A classic group with members can become one only \
             if they are consumers with a standard assignor, and group.consumer.migration.policy allows it."
                .into()
        }
        ErrorCode::GroupMaxSizeReached => {
            "The group has reached group.consumer.max.size, or the coordinator has no memory for more.".into()
        }
        ErrorCode::UnreleasedInstanceId => "Another member has this instance id, and has not left.".into(),
        code => code.to_string(),
    };
    Refusal::new(code, why)
}
