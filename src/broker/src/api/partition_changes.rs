//! What AlterPartitionReassignments and ElectLeaders share: asking the controller about partitions by name.

use shardlog_cluster::{Image, MAX_PARTITIONS_PER_REQUEST, PartitionId, Refusal};
use shardlog_wire::ErrorCode;

use super::reply::ask_about_valid;

pub fn find(image: &Image, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
    // The reply names the topic beside the message, which a request can call for many times over.
    let unknown = |why| Refusal::new(ErrorCode::UnknownTopicOrPartition, why);
    let topic = image.topic(topic).ok_or_else(|| unknown("The topic does not exist."))?;
    topic.partition(index).ok_or_else(|| unknown("The topic has no such partition."))?;
    Ok(PartitionId { topic: topic.id, index })
}

/// An outcome for each item, and the error of the whole request if the controller could not be asked. Clients
/// retry only on that one.
pub async fn ask_in_turns<Item>(
    checked: Vec<Result<Item, Refusal>>,
    ask: impl AsyncFn(Vec<Item>) -> Vec<Result<(), Refusal>>,
) -> (Vec<Result<(), Refusal>>, Result<(), Refusal>) {
    let is_general = |refusal: &&Refusal| {
        matches!(
            refusal.code,
            ErrorCode::NotController | ErrorCode::RequestTimedOut | ErrorCode::KafkaStorageError
        )
    };
    let (count, mut checked, mut outcomes) = (checked.len(), checked.into_iter(), Vec::new());
    while checked.len() > 0 {
        let turn = ask_about_valid(checked.by_ref().take(MAX_PARTITIONS_PER_REQUEST).collect(), &ask).await;
        if let Some(general) = turn.iter().filter_map(|outcome| outcome.as_ref().err()).find(is_general) {
            outcomes.resize(count, Err(Refusal::new(general.code, "")));
            return (outcomes, Err(general.clone()));
        }
        outcomes.extend(turn);
    }
    (outcomes, Ok(()))
}
