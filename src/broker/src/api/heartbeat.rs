//! Heartbeat. v3 adds static members.

use shardlog_coordinator::Request;
use shardlog_wire::messages::{HeartbeatRequest, HeartbeatResponse};
use shardlog_wire::{ErrorCode, code_of};

use super::Context;
use super::group_fields::{as_member, caller, name};

pub async fn handle(cx: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    match as_member(cx, name(&request.group_id), Request::Heartbeat(caller)).await {
        // Clients do not expect that error here, and the member's session will start afresh anyway.
        Err(ErrorCode::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        reply => HeartbeatResponse::default().with_error_code(code_of(&reply)),
    }
}
