//! ListGroups. v4 filters by state and v5 by type, both without regard to case.

use shardlog_cluster::access::Operation;
use shardlog_coordinator::{GroupKind, GroupState};
use shardlog_wire::messages::list_groups_response::ListedGroup;
use shardlog_wire::messages::{ListGroupsRequest, ListGroupsResponse};
use shardlog_wire::{StrBytes, code_of};

use super::Context;
use super::group_fields::text_or_empty;
use super::reply::text;
use crate::coordinators;
use crate::groups::Groups;
use crate::security::On;

pub async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let states =
        Vec::from_iter(GroupState::ALL.into_iter().filter(|it| passes(&request.states_filter, it.name())));
    let kinds = [GroupKind::Classic, GroupKind::Consumer];
    let kinds = Vec::from_iter(kinds.into_iter().filter(|it| passes(&request.types_filter, it.name())));
    let listings = coordinators::list(&cx.shard, |groups: &Groups| groups.list().collect()).await;
    let response = ListGroupsResponse::default().with_error_code(code_of(&listings));
    let wanted =
        listings.into_iter().flatten().filter(|it| states.contains(&it.state) && kinds.contains(&it.kind));
    let sees_all = cx.rights.may(Operation::Describe, On::Cluster);
    let visible = wanted.filter(|it| sees_all || cx.rights.may(Operation::Describe, On::Group(&it.group)));
    let groups = visible.map(|listing| {
        ListedGroup::default()
            .with_group_id(text(listing.group).into())
            .with_protocol_type(text_or_empty(listing.protocol_type))
            .with_group_state(StrBytes::from_static_str(listing.state.name()))
            .with_group_type(StrBytes::from_static_str(listing.kind.name()))
    });
    response.with_groups(groups.collect())
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
}
