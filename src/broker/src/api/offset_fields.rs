//! What the APIs that change a group's offsets have in common: each partition has its own outcome, and only those
//! that exist, in topics that the client may read, go to the coordinator.

use shardlog_cluster::access::Operation;
use shardlog_coordinator::Name;
use shardlog_wire::ErrorCode;

use super::Context;
use super::reply::ask_about_valid;

type Outcome = Result<(), ErrorCode>;

/// The outcomes, in order. `item` gives a partition's index, and makes what `ask` gets for it.
pub async fn ask_about_partitions<'a, P: 'a, Item>(
    cx: &Context,
    allowed: Outcome,
    topics: impl Iterator<Item = (&'a str, &'a Vec<P>)>,
    item: impl Fn(Name, &P) -> (i32, Item),
    ask: impl AsyncFnOnce(Vec<Item>) -> Result<Vec<Outcome>, ErrorCode>,
) -> std::vec::IntoIter<Outcome> {
    let (view, mut checked) = (cx.shard.view(), Vec::new());
    for (name, partitions) in topics {
        let route = allowed.and_then(|()| cx.route_for(&view, Operation::Read, name));
        checked.extend(partitions.iter().map(|partition| {
            let (index, item) = item(route?.topic.name.clone(), partition);
            route?.locate(index).map(|_| item)
        }));
    }
    let ask = async |items: Vec<Item>| {
        let count = items.len();
        ask(items).await.unwrap_or_else(|code| vec![Err(code); count])
    };
    ask_about_valid(checked, ask).await.into_iter()
}

/// The `item` for a commit's partitions. A macro, as each API has a type of its own with the same fields.
macro_rules! partition_commit {
    ($partition:ty) => {
        |topic, it: &$partition| {
            let commit = shardlog_coordinator::PartitionCommit {
                topic,
                partition: it.partition_index,
                offset: shardlog_wire::Offset(it.committed_offset),
                leader_epoch: shardlog_wire::LeaderEpoch::from_wire(it.committed_leader_epoch),
                metadata: it.committed_metadata.as_deref().unwrap_or_default().into(),
            };
            (it.partition_index, commit)
        }
    };
}

/// A response's topics, of the given types, with the outcome of each of the request's partitions.
macro_rules! topic_outcomes {
    ($request:ident, $outcomes:ident, $topic:ty, $partition:ty) => {
        Vec::from_iter($request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip($outcomes.by_ref()).map(|(it, outcome)| {
                let code = shardlog_wire::code_of(&outcome);
                <$partition>::default().with_partition_index(it.partition_index).with_error_code(code)
            });
            <$topic>::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        }))
    };
}

pub(super) use {partition_commit, topic_outcomes};
