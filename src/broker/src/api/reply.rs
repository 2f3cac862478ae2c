//! What the replies of the metadata and admin APIs have in common.

use shardlog_cluster::{Mode, Refusal};
use shardlog_wire::messages::{self, TopicName};
use shardlog_wire::{BrokerId, StrBytes};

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
pub async fn ask_about_valid<Item, T, E>(
    checked: Vec<Result<Item, E>>,
    ask: impl AsyncFnOnce(Vec<Item>) -> Vec<Result<T, E>>,
) -> Vec<Result<T, E>> {
    let mut valid = Vec::new();
    let refusals: Vec<_> = checked.into_iter().map(|item| item.map(|item| valid.push(item)).err()).collect();
    let mut outcomes = ask(valid).await.into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| outcomes.next())).collect()
}
