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
