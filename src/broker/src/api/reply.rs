//! What the replies of the metadata and admin APIs have in common.

use shardlog_cluster::{Mode, Refusal};
use shardlog_wire::messages::{self, TopicName};
use shardlog_wire::{BrokerId, StrBytes};

/// The operations that a client may do on a topic, one bit each. With no authorizer, all that there are.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
/// The same for a group.
pub const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
/// The same for the cluster.
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// The bits if they were asked for, or else the protocol's "not given".
pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked { operations } else { i32::MIN }
}

pub fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn broker_id(id: Option<BrokerId>) -> messages::BrokerId {
    BrokerId::to_wire(id).into()
}

pub fn broker_ids<'a>(ids: impl IntoIterator<Item = &'a BrokerId>) -> Vec<messages::BrokerId> {
    ids.into_iter().map(|id| id.0.into()).collect()
}

pub fn from_wire_ids(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// An outcome as an error code and a message.
pub fn status<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), Some(text(refusal))))
}

pub fn mode(validate_only: bool) -> Mode {
    if validate_only { Mode::DryRun } else { Mode::Commit }
}

/// Gives each item that passed a handler's own checks to `ask`, and merges the outcomes back in order.
pub async fn ask_about_valid<Item, T>(
    checked: Vec<Result<Item, Refusal>>,
    ask: impl AsyncFnOnce(Vec<Item>) -> Vec<Result<T, Refusal>>,
) -> Vec<Result<T, Refusal>> {
    let mut valid = Vec::new();
    let refusals: Vec<_> = checked.into_iter().map(|item| item.map(|item| valid.push(item)).err()).collect();
    let mut outcomes = ask(valid).await.into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| outcomes.next())).collect()
}
