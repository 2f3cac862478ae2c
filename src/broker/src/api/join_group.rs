//! JoinGroup. v1 adds the rebalance timeout, v4 the round trip for a member id (KIP-394), v5 static members
//! (KIP-345), v7 a protocol name that may be null, and v9 a leader that need not assign (KIP-814).

use std::time::Duration;

use bytes::Bytes;
use shardlog_coordinator::{Answer, Join, Joined, Protocol, Request};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::join_group_response::JoinGroupResponseMember;
use shardlog_wire::messages::{JoinGroupRequest, JoinGroupResponse};

use super::Context;
use super::group_fields::{as_member, caller, name, text_or_empty};
use super::reply::text;

pub async fn handle(cx: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group, join) = (name(&request.group_id), join_of(cx, request));
    let claimed_id = join.member_id.clone();
    let (error, member_id) = match as_member(cx, group, Request::Join(join)).await {
        Ok(Answer::Joined(joined)) => return response_of(joined),
        Ok(Answer::MemberIdRequired(id)) => (ErrorCode::MemberIdRequired, Some(id)),
        Ok(other) => unreachable!("a join was answered with {other:?}"),
        Err(error @ ErrorCode::GroupMaxSizeReached) => (error, None),
        Err(error) => (error, claimed_id),
    };
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_member_id(text_or_empty(member_id))
        .with_protocol_name((cx.version < 7).then(Default::default))
}

fn join_of(cx: &Context, request: JoinGroupRequest) -> Join {
    let millis = |ms: i32| Duration::from_millis(ms.try_into().unwrap_or(0));
    let protocols = request
        .protocols
        .iter()
        .map(|each| Protocol { name: name(&each.name), metadata: Bytes::copy_from_slice(&each.metadata) });
    let who = caller(&request.member_id, &request.group_instance_id, -1);
    Join {
        member_id: who.member_id,
        instance_id: who.instance_id,
        client_id: cx.client_id.as_str().into(),
        client_host: cx.client_host().into(),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(if cx.version == 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        }),
        protocol_type: name(&request.protocol_type),
        protocols: protocols.collect(),
        can_retry_with_id: cx.version >= 4,
        can_skip_assignment: cx.version >= 9,
    }
}

fn response_of(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(member.member_id))
            .with_group_instance_id(member.instance_id.map(text))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation.0)
        .with_protocol_type(joined.protocol_type.map(text))
        .with_protocol_name(Some(text_or_empty(joined.protocol)))
        .with_leader(text_or_empty(joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(joined.member_id))
        .with_members(members.collect())
}
