//! Fetch, for consumers and followers. v7 adds sessions (KIP-227), v9 leader epochs, v11 racks (KIP-392), v12
//! diverging epochs, v15 a follower's broker epoch, and v16 the new leader; v13 names topics by id.
//!
//! Each shard that owns some of the partitions reads them as if the reply were its alone; the
//! connection's shard then cuts the parts to the reply's limit, in the order asked for.

mod idle;
mod reply;
mod session;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;
use futures_util::future::{Either, join_all, select_all};
use idle::Idle;
pub(crate) use session::Sessions;
use session::{Position, TopicKey};
use shardlog_cluster::access::{Measure, Operation};
use shardlog_cluster::{PartitionId, Revision};
use shardlog_shards::{Affinity, Outbound, ShardId, clock, task};
use shardlog_wire::fetch::{FIRST_WITH_RACKS, ResponseWriter};
use shardlog_wire::frame::ResponseHead;
use shardlog_wire::messages::FetchRequest;
use shardlog_wire::{BrokerId, ErrorCode, Malformed, guard};

use super::Context;
use crate::plane::{Route, View};
use crate::security::On;
use crate::shard::{Answer, Follower, Part, Query, Reader, Shard, Want, Whereabouts, weight};

pub(super) const VERSIONS: RangeInclusive<i16> = 4..=18;

/// Appends the response to `out`. `hung_up` ends a wait early; its flag asks for any further request to do
/// so too, which is how a follower interrupts.
pub(crate) async fn handle(
    cx: &Context,
    (head, message): (ResponseHead, Bytes),
    sessions: &mut Sessions,
    affinity: &mut Affinity<PartitionId>,
    mut hung_up: impl FnMut(&mut std::task::Context, bool) -> Poll<()>,
    out: &mut Outbound,
) -> Result<(), Malformed> {
    if !VERSIONS.contains(&head.version) {
        return Err(super::unsupported(head));
    }
    let request: FetchRequest = guard::decode(message, head.version)?;
    let reader = reader(&cx.shard.view(), &request, head.version);
    // A follower's word commits records, and it reads those that are not committed.
    let claims_to_follow = matches!(reader, Reader::Follower(_));
    let is_follower = claims_to_follow && cx.rights.demand(Operation::ClusterAction, On::Cluster).is_ok();
    let (buckets, read_committed) = (&cx.shard.resources.buckets, request.isolation_level == 1);
    let mut reply_with_nothing = |session| {
        let throttle_time_ms = throttle(cx, is_follower, &[]);
        ResponseWriter::begin(&mut out.bytes, head, session, read_committed, 0, throttle_time_ms)
            .end(&mut out.bytes, 0);
        Ok(())
    };
    // A client could otherwise shed its debt by connecting again.
    let is_first = !std::mem::replace(&mut sessions.has_fetched, true);
    if is_first && !is_follower && cx.allowance.owes_for_fetches(buckets) {
        return reply_with_nothing(Ok(0));
    }
    let quota_bytes = if is_follower { usize::MAX } else { cx.allowance.fetch_bytes(buckets) };
    let now = Instant::now();
    let deadline = now + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let max_bytes = (request.max_bytes.max(0) as usize).min(cx.config.fetch_max_bytes).min(quota_bytes);
    let min_bytes = (request.min_bytes.max(0) as u64).min(max_bytes.max(1) as u64);
    if is_follower && !cx.serves_brokers() {
        return Err(Malformed::new(
            "a follower's Fetch came on a listener for clients; give all brokers one inter.broker.listener.name",
        ));
    }
    cx.handling.is_for_follower.set(is_follower);
    let is_repeat =
        request.session_epoch > 0 && request.topics.is_empty() && request.forgotten_topics_data.is_empty();
    let idle = sessions
        .idle
        .take()
        .filter(|_| is_follower && is_repeat)
        .and_then(|idle| idle.resume(&cx.shard, now));
    let (since, mut empty) = idle.unwrap_or(((now, cx.shard.view().serial), Vec::new()));
    let mut round = match sessions.begin(request, head.version, is_follower, &cx.shard.resources) {
        Ok(round) => round,
        Err(code) => return reply_with_nothing(Err(code)),
    };

    let mut hung_up = std::future::poll_fn(|task| hung_up(task, is_follower));
    let mut is_news = true;
    let (queries, answers, mut parts) = loop {
        let view = cx.shard.view();
        let resolve = |topic: &TopicKey| resolve(cx, &view, topic, (claims_to_follow, is_follower));
        let (queries, failed) = route(resolve, round.partitions(), &reader, read_committed, max_bytes);
        drop(view);
        let min_bytes = if failed.is_empty() && !queries.is_empty() { min_bytes } else { 0 };
        let answers =
            gather(cx, &queries, std::mem::take(&mut empty), min_bytes, deadline, &mut is_news, &mut hung_up)
                .await;
        // By now this shard's view says where it went.
        if !parts_of(&answers).any(Part::has_moved) {
            break (queries, answers, failed);
        }
    };
    let may_idle = is_follower && parts.is_empty() && round.session_id() != 0;
    let idle = may_idle.then(|| Idle::after(&answers, since)).flatten();
    cx.shard.note_crossing(queries.keys().any(|&owner| owner != cx.shard.id()));
    let mut most_bytes = 0;
    for ((&owner, query), Answer { parts: answer, .. }) in queries.iter().zip(answers) {
        if let Some((largest, part)) = query.wants.iter().zip(&answer).max_by_key(|(_, part)| part.len()) {
            affinity.record(largest.id, owner, answer.iter().map(Part::len).sum());
            if part.len() > most_bytes {
                most_bytes = part.len();
                cx.handling.partition.set(Some(largest.id));
            }
        }
        parts.extend(answer);
    }
    parts.sort_unstable_by_key(|part| part.slot);
    reply::fit(&mut parts, max_bytes);
    let throttle_time_ms = throttle(cx, is_follower, &parts);
    reply::write(cx, out, head, &mut round, parts, read_committed, throttle_time_ms);
    sessions.idle = idle;
    Ok(())
}

fn throttle(cx: &Context, is_follower: bool, parts: &[Part]) -> i32 {
    if is_follower {
        return cx.allowance.waive();
    }
    let bytes = (Measure::Fetched, parts.iter().map(Part::len).sum());
    cx.allowance.settle(&cx.shard, Some(bytes), weight::READ * parts.len() as u64)
}

fn reader(view: &View, request: &FetchRequest, version: i16) -> Reader {
    let (brokers, config) = (&view.image.brokers, &view.config);
    let id = if version >= 15 { request.replica_state.replica_id } else { request.replica_id };
    if let Some(broker) = BrokerId::from_wire(id.0) {
        let broker_epoch = Revision(request.replica_state.replica_epoch);
        let may_join = brokers.get(&broker).is_some_and(|it| it.epoch == broker_epoch && !it.stopping);
        return Reader::Follower(Follower { broker, broker_epoch, may_join });
    }
    Reader::Consumer((config.replication.reads_from_followers && version >= FIRST_WITH_RACKS).then(|| {
        let is_near = |rack: &Option<String>| rack.as_deref() == Some(request.rack_id.as_str());
        let nearer =
            brokers.values().filter(|it| is_near(&it.rack) && !is_near(&config.rack) && !it.stopping);
        Whereabouts { has_rack: !request.rack_id.is_empty(), nearer: nearer.map(|it| it.id).collect() }
    }))
}

/// What to ask of each shard, and the parts that have failed already.
fn route<'a, 'v>(
    resolve: impl Fn(&TopicKey) -> Result<&'v Arc<Route>, ErrorCode>,
    partitions: impl Iterator<Item = (&'a (TopicKey, i32), &'a Position)>,
    reader: &Reader,
    read_committed: bool,
    max_bytes: usize,
) -> (BTreeMap<ShardId, Query>, Vec<Part>) {
    let (mut queries, mut failed) = (BTreeMap::new(), Vec::new());
    let mut last: Option<(&TopicKey, Result<&Arc<Route>, ErrorCode>)> = None;
    for (slot, ((topic, index), position)) in partitions.enumerate() {
        let (_, route) = *last
            .insert(last.filter(|(known, _)| *known == topic).unwrap_or_else(|| (topic, resolve(topic))));
        match route.and_then(|route| route.locate(*index)) {
            Ok((id, owner)) => {
                let Position { offset, max_bytes: limit, current_epoch, last_epoch, log_start, told } =
                    *position;
                let query = queries.entry(owner).or_insert_with(|| Query {
                    reader: reader.clone(),
                    read_committed,
                    is_news: false,
                    wants: Vec::new(),
                    max_bytes,
                    min_bytes: 0,
                    empty_at: None,
                });
                query.wants.push(Want {
                    slot,
                    id,
                    offset,
                    max_bytes: limit,
                    current_epoch,
                    last_epoch,
                    log_start,
                    told,
                });
            }
            Err(code) => failed.push(Part::failed(slot, code)),
        }
    }
    (queries, failed)
}

fn resolve<'a>(
    cx: &Context,
    view: &'a View,
    topic: &TopicKey,
    (claims_to_follow, is_follower): (bool, bool),
) -> Result<&'a Arc<Route>, ErrorCode> {
    if claims_to_follow && !is_follower {
        return Err(ErrorCode::TopicAuthorizationFailed);
    }
    let route = topic.find(view).ok_or_else(|| match topic {
        TopicKey::Name(_) if is_follower => ErrorCode::UnknownTopicOrPartition,
        TopicKey::Name(name) => cx.why_unknown(Operation::Read, name),
        TopicKey::Id(_) => ErrorCode::UnknownTopicId,
    })?;
    if !is_follower {
        cx.rights.demand_for_records(Operation::Read, &route.topic)?;
    }
    Ok(route)
}

/// Each shard's parts, once they come to `min_bytes` together or the wait is over. `is_news` holds until
/// every partition's owner has seen the request. `empty` has earlier answers that found nothing, which stand if
/// nothing has changed.
async fn gather(
    cx: &Context,
    queries: &BTreeMap<ShardId, Query>,
    mut empty: Vec<Answer>,
    mut min_bytes: u64,
    deadline: Instant,
    is_news: &mut bool,
    hung_up: impl Future<Output = ()>,
) -> Vec<Answer> {
    let (shard, mut hung_up) = (&cx.shard, std::pin::pin!(hung_up));
    loop {
        let began = clock::now();
        let asks = queries.iter().enumerate().map(|(index, (&owner, query))| {
            let empty_at = empty.get(index).map(|answer| answer.at);
            ask(shard, owner, Query { is_news: *is_news, empty_at, ..query.clone() })
        });
        let (fresh, mut kept) = (join_all(asks).await, empty.drain(..));
        let answers: Vec<_> = fresh.into_iter().filter_map(|fresh| fresh.or(kept.next())).collect();
        drop(kept);
        let disk_us = answers.iter().map(|answer| answer.disk_us).max().unwrap_or(0);
        cx.handling.note_asked(began, disk_us, queries.keys().any(|&owner| owner != shard.id()));
        *is_news &= parts_of(&answers).any(Part::has_moved);
        let available = Part::total_available(parts_of(&answers));
        if available >= min_bytes || Instant::now() >= deadline {
            return answers;
        }
        // The sum cannot reach the minimum before one of the shards has gained its share.
        let share = (min_bytes - available).div_ceil(queries.len() as u64);
        let watches = queries.iter().zip(&answers).map(|((&owner, query), Answer { parts, at, .. })| {
            let (min_bytes, empty_at) =
                (Part::total_available(parts) + share, (available == 0).then_some(*at));
            Box::pin(ask(shard, owner, Query { min_bytes, empty_at, ..query.clone() }))
        });
        let first = select_all(watches);
        // Others hold memory and files, and the wait may be long.
        empty = Some(answers).filter(|_| available == 0).unwrap_or_default();
        let given_up = async {
            hung_up.as_mut().await;
            None
        };
        let began = clock::now();
        let woken = future::or(task::until(deadline, first), given_up).await;
        let answer = woken.as_ref().and_then(|(answer, ..)| answer.as_ref());
        cx.handling.note_waited(began, answer.map_or(0, |answer| answer.disk_us));
        match woken {
            Some((Some(answer), which, _))
                if available == 0 && Part::total_available(&answer.parts) >= min_bytes =>
            {
                empty[which] = answer;
                return empty;
            }
            Some(_) => {}
            None => min_bytes = 0,
        }
    }
}

fn parts_of(answers: &[Answer]) -> impl Iterator<Item = &Part> {
    answers.iter().flat_map(|answer| &answer.parts)
}

/// Dropping the future ends the shard's wait.
fn ask(shard: &Rc<Shard>, owner: ShardId, query: Query) -> impl Future<Output = Option<Answer>> + use<> {
    let fetch = |shard: Rc<Shard>| async move { shard.fetch(&query).await };
    if owner == shard.id() {
        Either::Left(fetch(shard.clone()))
    } else {
        Either::Right(shard.peers.ask(owner, fetch))
    }
}
