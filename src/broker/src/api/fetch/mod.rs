//! Fetch, for consumers. v7 adds sessions (KIP-227), v9 leader epochs, v12 diverging epochs, and
//! v13 names topics by id.
//!
//! Each shard that owns some of the partitions reads them as if the reply were its alone; the
//! connection's shard then cuts the parts to the reply's limit, in the order asked for.

mod reply;
mod session;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;
use futures_util::future::{Either, join_all, select_all};
pub(crate) use session::Sessions;
use session::{Position, TopicKey};
use shardlog_shards::{Affinity, Outbound, ShardId, task};
use shardlog_wire::fetch::ResponseWriter;
use shardlog_wire::frame::ResponseHead;
use shardlog_wire::messages::FetchRequest;
use shardlog_wire::{ErrorCode, Malformed, guard};

use super::Context;
use crate::plane::{Route, View};
use crate::shard::{Part, Query, Shard, Want};

pub(super) const VERSIONS: RangeInclusive<i16> = 4..=18;

/// Appends the response to `out`. `hung_up` ends a wait early.
pub(crate) async fn handle(
    cx: &Context,
    (head, message): (ResponseHead, Bytes),
    sessions: &mut Sessions,
    affinity: &mut Affinity,
    hung_up: impl Future<Output = ()>,
    out: &mut Outbound,
) -> Result<(), Malformed> {
    if !VERSIONS.contains(&head.version) {
        return Err(super::unsupported(head));
    }
    let request: FetchRequest = guard::decode(message, head.version)?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let max_bytes = (request.max_bytes.max(0) as usize).min(cx.config.fetch_max_bytes);
    let min_bytes = (request.min_bytes.max(0) as u64).min(max_bytes.max(1) as u64);
    let read_committed = request.isolation_level == 1;
    let mut round = match sessions.begin(request, head.version, &cx.shard.resources) {
        Ok(round) => round,
        Err(code) => {
            ResponseWriter::begin(&mut out.bytes, head, Err(code), read_committed, 0).end(&mut out.bytes, 0);
            return Ok(());
        }
    };

    let (queries, mut parts) = route(&cx.shard.view(), round.partitions(), max_bytes);
    let min_bytes = if parts.is_empty() && !queries.is_empty() { min_bytes } else { 0 };
    let answers = gather(&cx.shard, &queries, min_bytes, deadline, hung_up).await;
    for (&owner, answer) in queries.keys().zip(answers) {
        affinity.record(owner, answer.iter().map(Part::len).sum());
        parts.extend(answer);
    }
    parts.sort_unstable_by_key(|part| part.slot);
    reply::write(out, head, &mut round, parts, max_bytes, read_committed);
    Ok(())
}

/// What to ask of each shard, and the parts that have failed already.
fn route<'a>(
    view: &View,
    partitions: impl Iterator<Item = (&'a (TopicKey, i32), &'a Position)>,
    max_bytes: usize,
) -> (BTreeMap<ShardId, Query>, Vec<Part>) {
    let (mut queries, mut failed) = (BTreeMap::new(), Vec::new());
    let mut last: Option<(&TopicKey, Result<&Arc<Route>, ErrorCode>)> = None;
    for (slot, ((topic, index), position)) in partitions.enumerate() {
        let (_, route) = *last.insert(
            last.filter(|(known, _)| *known == topic).unwrap_or_else(|| (topic, resolve(view, topic))),
        );
        match route.and_then(|route| route.locate(*index)) {
            Ok((id, owner)) => {
                let Position { offset, max_bytes: limit, current_epoch, last_epoch, .. } = *position;
                let query = queries.entry(owner).or_insert_with(|| Query {
                    wants: Vec::new(),
                    max_bytes,
                    min_bytes: 0,
                });
                query.wants.push(Want { slot, id, offset, max_bytes: limit, current_epoch, last_epoch });
            }
            Err(code) => failed.push(Part::failed(slot, code)),
        }
    }
    (queries, failed)
}

fn resolve<'a>(view: &'a View, topic: &TopicKey) -> Result<&'a Arc<Route>, ErrorCode> {
    match topic {
        TopicKey::Name(name) => view.route(name).ok_or(ErrorCode::UnknownTopicOrPartition),
        TopicKey::Id(id) => view.route_by_id(*id).ok_or(ErrorCode::UnknownTopicId),
    }
}

/// Each shard's parts, once they come to `min_bytes` together or the wait is over.
async fn gather(
    shard: &Rc<Shard>,
    queries: &BTreeMap<ShardId, Query>,
    mut min_bytes: u64,
    deadline: Instant,
    hung_up: impl Future<Output = ()>,
) -> Vec<Vec<Part>> {
    let mut hung_up = std::pin::pin!(hung_up);
    loop {
        let mut answers =
            join_all(queries.iter().map(|(&owner, query)| ask(shard, owner, query.clone()))).await;
        let available = Part::total_available(answers.iter().flatten());
        if available >= min_bytes || Instant::now() >= deadline {
            return answers;
        }
        // The sum cannot reach the minimum before one of the shards has gained its share.
        let share = (min_bytes - available).div_ceil(queries.len() as u64);
        let watches = queries.iter().zip(&answers).map(|((&owner, query), parts)| {
            Box::pin(ask(
                shard,
                owner,
                Query { min_bytes: Part::total_available(parts) + share, ..query.clone() },
            ))
        });
        let first = select_all(watches);
        if available > 0 {
            // They hold memory and files, and the wait may be long.
            answers.clear();
        }
        let given_up = async {
            hung_up.as_mut().await;
            None
        };
        match future::or(task::until(deadline, first), given_up).await {
            Some((parts, which, _)) if available == 0 && Part::total_available(&parts) >= min_bytes => {
                answers[which] = parts;
                return answers;
            }
            Some(_) => {}
            None => min_bytes = 0,
        }
    }
}

/// Dropping the future ends the shard's wait.
fn ask(shard: &Rc<Shard>, owner: ShardId, query: Query) -> impl Future<Output = Vec<Part>> + use<> {
    let fetch = |shard: Rc<Shard>| async move { shard.fetch(&query).await };
    if owner == shard.id() {
        Either::Left(fetch(shard.clone()))
    } else {
        Either::Right(shard.peers.ask(owner, fetch))
    }
}
