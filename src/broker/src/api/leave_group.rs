//! LeaveGroup. From v3 it names several members, and each has its own outcome.

use shardlog_coordinator::Request;
use shardlog_wire::code_of;
use shardlog_wire::messages::leave_group_response::MemberResponse;
use shardlog_wire::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::Context;
use super::group_fields::{as_member, caller, each, name};

pub async fn handle(cx: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leavers = if cx.version < 3 {
        vec![caller(&request.member_id, &None, -1)]
    } else {
        request
            .members
            .iter()
            .map(|member| caller(&member.member_id, &member.group_instance_id, -1))
            .collect()
    };
    let response = LeaveGroupResponse::default();
    match each(as_member(cx, name(&request.group_id), Request::Leave(leavers)).await) {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if cx.version < 3 => response.with_error_code(code_of(&outcomes[0])),
        Ok(outcomes) => {
            let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(code_of(&outcome))
            });
            response.with_members(members.collect())
        }
    }
}
