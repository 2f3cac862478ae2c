//! ListGroups. v4 filters by state and v5 by type, both without regard to case.

use shardlog_coordinator::GroupState;
use shardlog_wire::messages::list_groups_response::ListedGroup;
use shardlog_wire::messages::{ListGroupsRequest, ListGroupsResponse};
use shardlog_wire::{StrBytes, code_of};

use super::Context;
use super::group_fields::text_or_empty;
use super::reply::text;
use crate::groups;

const CLASSIC: &str = "classic";

pub async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let is_wanted = |state: &GroupState| passes(&request.states_filter, state.name());
    let wanted: Vec<_> = GroupState::ALL
        .into_iter()
        .filter(|state| is_wanted(state) && passes(&request.types_filter, CLASSIC))
        .collect();
    let listings = groups::list(&cx.shard).await;
    let response = ListGroupsResponse::default().with_error_code(code_of(&listings));
    let groups =
        listings.into_iter().flatten().filter(|listing| wanted.contains(&listing.state)).map(|listing| {
            ListedGroup::default()
                .with_group_id(text(listing.group).into())
                .with_protocol_type(text_or_empty(listing.protocol_type))
                .with_group_state(StrBytes::from_static_str(listing.state.name()))
                .with_group_type(StrBytes::from_static_str(CLASSIC))
        });
    response.with_groups(groups.collect())
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
}
