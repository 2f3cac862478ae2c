//! DescribeGroups. A group that does not exist, or is a KIP-848 group, is `Dead`, and from v6 also an error (KIP-1043).

use shardlog_coordinator::Description;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use shardlog_wire::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::Context;
use super::group_fields::{describe, distinct, name, text_or_empty};
use super::reply::text;
use crate::security::On;

pub async fn handle(cx: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let ids = distinct(&request.groups);
    let questions = ids.iter().map(|id| (name(id), ()));
    let found = describe(cx, questions, |coordinator, _, group, ()| coordinator.describe(group)).await;

    let operations = |id: &str| cx.rights.operations_if(request.include_authorized_operations, On::Group(id));
    let groups = ids.into_iter().zip(found).map(|(id, found)| {
        let dead = || DescribedGroup::default().with_group_state(text("Dead"));
        let group = match found {
            Ok(Some(description)) => described(description).with_authorized_operations(operations(id)),
            Ok(None) if cx.version < 6 => dead().with_authorized_operations(operations(id)),
            Ok(None) => dead()
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some(text(format_args!("Group {:.1000} not found.", id.as_str())))),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        group.with_group_id(id.clone())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

fn described(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(member.member_id))
            .with_group_instance_id(member.instance_id.map(text))
            .with_client_id(text(member.client_id))
            .with_client_host(text(member.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(text(group.state.name()))
        .with_protocol_type(text_or_empty(group.protocol_type))
        .with_protocol_data(text_or_empty(group.protocol))
        .with_members(members.collect())
}
