//! SyncGroup. v3 adds static members, and v5 the protocol's type and name in both directions.

use bytes::Bytes;
use shardlog_coordinator::{Answer, Request, SyncGroup};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use super::group_fields::{caller, name};
use super::reply::text;
use crate::groups;

pub async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(ErrorCode::InconsistentGroupProtocol.code());
    }
    let (group, sync) = (name(&request.group_id), sync_of(request));
    match groups::submit(&cx.shard, group, Request::Sync(sync)).await {
        Ok(Answer::Synced(synced)) => SyncGroupResponse::default()
            .with_protocol_type(synced.protocol_type.map(text))
            .with_protocol_name(synced.protocol.map(text))
            .with_assignment(synced.assignment),
        Ok(other) => unreachable!("a sync was answered with {other:?}"),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

fn sync_of(request: SyncGroupRequest) -> SyncGroup {
    let assignments = request
        .assignments
        .iter()
        .map(|each| (name(&each.member_id), Bytes::copy_from_slice(&each.assignment)));
    SyncGroup {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: request.protocol_type.as_ref().map(name),
        protocol: request.protocol_name.as_ref().map(name),
        assignments: assignments.collect(),
    }
}
