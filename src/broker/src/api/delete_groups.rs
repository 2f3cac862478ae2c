//! DeleteGroups: removes empty groups with their offsets.

use shardlog_coordinator::Request;
use shardlog_wire::code_of;
use shardlog_wire::messages::delete_groups_response::DeletableGroupResult;
use shardlog_wire::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::Context;
use super::group_fields::{distinct, name};
use crate::coordinators;
use crate::groups::Groups;

pub async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = distinct(&request.groups_names);
    let replies =
        coordinators::submit_each::<Groups>(&cx.shard, ids.iter().map(|id| (name(id), Request::DeleteGroup)))
            .await;
    let results = ids.into_iter().zip(replies).map(|(id, reply)| {
        DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(code_of(&reply))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
