//! ConsumerGroupDescribe, of KIP-848 groups. v1 tells which protocol each member speaks.

use foldhash::HashSet;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::{ConsumerDescription, GroupKind, Partition};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use shardlog_wire::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::Context;
use super::group_fields::{describe, distinct, name, text_or_empty};
use super::reply::{text, topic_name};
use crate::plane::View;
use crate::security::On;

pub async fn handle(cx: &Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let ids = distinct(&request.group_ids);
    let questions = ids.iter().map(|id| (name(id), ()));
    let found = describe(cx, questions, |it, _, group, ()| it.describe_consumers(group)).await;

    let operations = |id: &str| cx.rights.operations_if(request.include_authorized_operations, On::Group(id));
    let failed = |code: ErrorCode| DescribedGroup::default().with_error_code(code.code());
    let groups = ids.into_iter().zip(found).map(|(id, found)| {
        let group = match found {
            Err(code @ ErrorCode::GroupAuthorizationFailed) => failed(code),
            _ if id.is_empty() => failed(ErrorCode::InvalidGroupId),
            Ok(Some(group)) if has_hidden_topics(cx, &group) => failed(ErrorCode::TopicAuthorizationFailed)
                .with_error_message(Some(text("The group has topics that the client may not describe."))),
            Ok(Some(group)) => described(cx, group).with_authorized_operations(operations(id)),
            Ok(None) => failed(ErrorCode::GroupIdNotFound).with_error_message(Some(text(format_args!(
                "Consumer group {:.1000} not found.",
                id.as_str()
            )))),
            Err(code) => failed(code),
        };
        group.with_group_id(id.clone())
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn has_hidden_topics(cx: &Context, group: &ConsumerDescription) -> bool {
    let partitions = group.members.iter().flat_map(|member| member.assigned.iter().chain(&member.target));
    let (view, ids) = (cx.shard.view(), HashSet::from_iter(partitions.map(|partition| partition.0)));
    let mut routes = ids.into_iter().filter_map(|id| view.route_by_id(id));
    routes.any(|route| cx.rights.demand(Operation::Describe, On::Topic(&route.topic.name)).is_err())
}

fn described(cx: &Context, group: ConsumerDescription) -> DescribedGroup {
    let view = cx.shard.view();
    let members = group.members.into_iter().map(|member| {
        Member::default()
            .with_member_id(text(member.id))
            .with_instance_id(member.instance_id.map(text))
            .with_rack_id(member.rack.map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(member.client_id))
            .with_client_host(text(member.client_host))
            .with_subscribed_topic_names(member.topics.iter().map(|it| topic_name(it)).collect())
            .with_subscribed_topic_regex(Some(text_or_empty(member.regex)))
            .with_assignment(assignment(&view, &member.assigned))
            .with_target_assignment(assignment(&view, &member.target))
            .with_member_type(if cx.version >= 1 { (member.kind == GroupKind::Consumer).into() } else { -1 })
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name(group.assignor.name().into())
        .with_members(members.collect())
}

fn assignment(view: &View, partitions: &[Partition]) -> Assignment {
    let topics = partitions.chunk_by(|one, next| one.0 == next.0).filter_map(|same| {
        let topic = &view.route_by_id(same[0].0)?.topic;
        let named =
            TopicPartitions::default().with_topic_id(topic.id.0).with_topic_name(topic_name(&topic.name));
        Some(named.with_partitions(same.iter().map(|it| it.1).collect()))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
