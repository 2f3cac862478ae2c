//! DeleteGroups: removes empty groups with their offsets.

use shardlog_cluster::access::Operation;
use shardlog_coordinator::Request;
use shardlog_wire::code_of;
use shardlog_wire::messages::delete_groups_response::DeletableGroupResult;
use shardlog_wire::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::Context;
use super::group_fields::{distinct, name};
use super::reply::ask_about_valid;
use crate::coordinators;
use crate::groups::Groups;
use crate::security::On;

pub async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = distinct(&request.groups_names);
    let checked = ids.iter().map(|id| {
        cx.rights.demand(Operation::Delete, On::Group(id)).map(|()| (name(id), Request::DeleteGroup))
    });
    let delete = async |allowed| coordinators::submit_each::<Groups>(&cx.shard, allowed).await;
    let replies = ask_about_valid(checked.collect(), delete).await;
    let results = ids.into_iter().zip(replies).map(|(id, reply)| {
        DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(code_of(&reply))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
