//! What the group APIs have in common. All that goes to a coordinator is copied out of the request's frame.

use foldhash::HashSet;
use shardlog_cluster::access::Operation;
use shardlog_coordinator::{Answer, Caller, Generation, Name, Reply, Request};
use shardlog_wire::messages::GroupId;
use shardlog_wire::{ErrorCode, StrBytes};

use super::Context;
use super::reply::{ask_about_valid, text};
use crate::groups::{self, Groups};
use crate::plane::View;
use crate::security::On;

pub fn name(text: &StrBytes) -> Name {
    text.as_str().into()
}

/// The wire says "none" with an empty member id, and a negative generation.
pub fn caller(member_id: &StrBytes, instance_id: &Option<StrBytes>, generation: i32) -> Caller {
    Caller {
        member_id: (!member_id.is_empty()).then(|| name(member_id)),
        instance_id: instance_id.as_ref().map(name),
        generation: (generation >= 0).then_some(Generation(generation)),
    }
}

/// Has the coordinator carry out what a member asks, if the client may be one.
pub async fn as_member(cx: &Context, group: Name, request: Request) -> Reply {
    cx.rights.demand(Operation::Read, On::Group(&group))?;
    groups::submit(&cx.shard, group, request).await
}

/// As [`groups::read`], for the groups that the client may describe.
pub async fn describe<Q: Send + 'static, A: Send + 'static>(
    cx: &Context,
    questions: impl IntoIterator<Item = (Name, Q)>,
    look: fn(&Groups, &View, &str, Q) -> A,
) -> Vec<Result<A, ErrorCode>> {
    let check = |it: (Name, Q)| cx.rights.demand(Operation::Describe, On::Group(&it.0)).map(|()| it);
    let checked = questions.into_iter().map(check).collect();
    ask_about_valid(checked, async |allowed| groups::read(&cx.shard, allowed, look).await).await
}

pub fn text_or_empty(name: Option<Name>) -> StrBytes {
    name.map(text).unwrap_or_default()
}

/// The first of each. Answering repeats would let a small request ask for a large group without end.
pub fn distinct(groups: &[GroupId]) -> Vec<&GroupId> {
    let mut seen = HashSet::default();
    groups.iter().filter(|group| seen.insert(group.as_str())).collect()
}

/// The outcomes in a reply to a request with several items.
pub fn each(reply: Reply) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    match reply? {
        Answer::Each(outcomes) => Ok(outcomes),
        other => unreachable!("a request with items was answered with {other:?}"),
    }
}
