//! SyncGroup. v3 adds static members, and v5 the protocol's type and name in both directions.

use bytes::Bytes;
use shardlog_coordinator::{Answer, Reply, Request, SyncGroup};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use super::group_fields::{as_member, caller, name};
use super::reply::text;

pub async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(ErrorCode::InconsistentGroupProtocol.code());
    }
    let (group, sync) = (name(&request.group_id), sync_of(request));
    response_of(as_member(cx, group, Request::Sync(sync)).await)
}

fn response_of(reply: Reply) -> SyncGroupResponse {
    match reply {
        Ok(Answer::Synced(synced)) => SyncGroupResponse::default()
            .with_protocol_type(synced.protocol_type.map(text))
            .with_protocol_name(synced.protocol.map(text))
            .with_assignment(synced.assignment),
        Ok(other) => unreachable!("a sync was answered with {other:?}"),
        // Java's consumer throws on that error here. The rebalance was lost anyway, so the member must join again.
        Err(ErrorCode::CoordinatorLoadInProgress) => {
            SyncGroupResponse::default().with_error_code(ErrorCode::RebalanceInProgress.code())
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_that_is_loading_has_the_member_join_again() {
        let told = |error| response_of(Err(error)).error_code;
        assert_eq!(told(ErrorCode::CoordinatorLoadInProgress), ErrorCode::RebalanceInProgress.code());
        assert_eq!(told(ErrorCode::NotCoordinator), ErrorCode::NotCoordinator.code());
    }
}
