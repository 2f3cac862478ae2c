//! Produce, versions 3 to 13: the requests that a connection has under way, oldest first.
//!
//! A request becomes one append for each of its partitions. The connection's [`Link`] collects their
//! outcomes, and the queues here remember what else the replies need. Once warm, none allocates.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::fast::FixedState;
use shardlog_cluster::PartitionId;
use shardlog_cluster::access::{Measure, Operation};
use shardlog_shards::{Affinity, ShardId};
use shardlog_wire::frame::ResponseHead;
use shardlog_wire::produce::{
    FIRST_THAT_ADDS_PARTITIONS, FIRST_WITH_ABORTABLE, FIRST_WITH_TOPIC_IDS, FIRST_WITH_ZSTD, ProduceRequest,
    Refusal, ResponseWriter,
};
use shardlog_wire::{ErrorCode, Malformed, TopicId};
use uuid::Uuid;

use super::Closed;
use crate::api::Context;
use crate::plane::View;
use crate::security::On;
use crate::shard::{Acks, Link, LocalRoute, Refusals, Sender, weight};
use crate::transactions::{Claim, Joining};

const MAX_REQUESTS: usize = 256;
/// Topics and partitions. One request alone may have more.
const MAX_ENTRIES: usize = 4096;

struct Request {
    head: ResponseHead,
    wants_reply: bool,
    topics: usize,
    partitions: usize,
    throttle_time_ms: i32,
}

/// A topic as a request named it, and what that resolved to.
struct Target {
    label: Box<[u8]>,
    by_id: bool,
    route: Result<LocalRoute, ErrorCode>,
}

impl Target {
    #[inline]
    fn locate(
        &self,
        index: i32,
        records: &[u8],
        refusals: &mut Refusals<u64>,
    ) -> Result<(PartitionId, ShardId), ErrorCode> {
        let place = self.route.as_ref().map_err(|&code| code).and_then(|route| route.locate(index));
        let key = || FixedState::default().hash_one((&self.label, index));
        match place {
            Ok(_) if !refusals.is_empty() => return refusals.ahead_of(key(), records).map_or(place, Err),
            Err(code @ (ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId)) => {
                refusals.note(key(), records, code)
            }
            _ => {}
        }
        place
    }

    #[cold]
    fn with_leader(&self, cx: &Context, index: i32, refusal: Refusal) -> Refusal {
        let route = self.route.as_ref().ok().filter(|_| refusal.code() == ErrorCode::NotLeaderOrFollower);
        let id = route.map(|route| PartitionId { topic: route.topic.id, index });
        let redirect = id.and_then(|id| cx.shard.view().redirect(id, cx.listener_name()));
        redirect.map_or(refusal, |to| Refusal::Redirected(to.into()))
    }
}

#[derive(Default)]
pub(super) struct Pipeline {
    requests: VecDeque<Request>,
    /// Each with its number of partitions.
    topics: VecDeque<(Rc<Target>, usize)>,
    indexes: VecDeque<i32>,
    /// A producer mostly names the same topic as last time. With the view's serial number then.
    last: Option<(Rc<Target>, u64)>,
    decoded: ProduceRequest,
}

impl Pipeline {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    #[inline]
    pub fn has_room(&self, link: &Link) -> bool {
        self.requests.len() < MAX_REQUESTS && self.topics.len() + link.len() < MAX_ENTRIES
    }

    /// Starts the request in `message`, which is a part of `buffer`. If it is malformed, none of it is applied.
    #[inline]
    pub fn submit(
        &mut self,
        cx: &Context,
        link: &Link,
        (head, buffer, message): (ResponseHead, &Bytes, &[u8]),
        (affinity, refusals): (&mut Affinity<PartitionId>, &mut Refusals<u64>),
        now_ms: i64,
    ) -> Result<(), Malformed> {
        if !(3..=13).contains(&head.version) {
            return Err(crate::api::unsupported(head));
        }
        self.decoded.decode(message, head.version)?;
        let shard = &cx.shard;
        shard.counters.borrow_mut().requests += 1;
        shard.produced_at_ms.set(now_ms);
        link.charge(weight::PRODUCE_REQUEST);
        let mut crossed = false;
        let (request, view) = (&self.decoded, shard.view());
        let timeout_ms = Some(request.timeout_ms.max(0) as u32);
        let acks = if request.acks == -1 { Acks::Isr { timeout_ms } } else { Acks::Leader };
        let sender = Sender::Client { knows_zstd: head.version >= FIRST_WITH_ZSTD, acks };
        let claim =
            request.transactional_id.clone().map(|id| claim(&message[id], head.version)).transpose()?;
        let may_transact = claim
            .as_ref()
            .map_or(Ok(()), |claim| cx.rights.demand(Operation::Write, On::Transaction(&claim.id)));
        for topic in &request.topics {
            let target = resolve(
                &mut self.last,
                cx,
                &view,
                &message[topic.label.clone()],
                head.version >= FIRST_WITH_TOPIC_IDS,
            );
            for partition in &request.partitions[topic.partitions.clone()] {
                self.indexes.push_back(partition.index);
                let records = &message[partition.records.clone()];
                let place = may_transact.and_then(|()| target.locate(partition.index, records, refusals));
                match place {
                    Ok(_) | Err(ErrorCode::InvalidTopicException) if !(-1..=1).contains(&request.acks) => {
                        link.push(Err(Refusal::Code(ErrorCode::InvalidRequiredAcks)))
                    }
                    Ok(place) => {
                        affinity.record(place.0, place.1, partition.records.len());
                        crossed |= place.1 != shard.id();
                        shard.submit(link, place, buffer.slice_ref(records), (sender, claim.clone()), now_ms);
                    }
                    Err(code) => link.push(Err(Refusal::Code(code))),
                }
            }
            self.topics.push_back((target, topic.partitions.len()));
        }
        shard.note_crossing(crossed);
        let (topics, partitions) = (request.topics.len(), request.partitions.len());
        let work = weight::APPEND * partitions as u64 + weight::write(message.len() as u64);
        let throttle_time_ms = cx.allowance.settle(shard, Some((Measure::Produced, message.len())), work);
        self.requests.push_back(Request {
            head,
            wants_reply: request.acks != 0,
            topics,
            partitions,
            throttle_time_ms,
        });
        if topics + partitions > MAX_ENTRIES {
            self.decoded = ProduceRequest::default();
        }
        Ok(())
    }

    /// Appends the replies of the oldest requests, as far as they have all their outcomes.
    #[inline]
    pub fn collect(&mut self, cx: &Context, link: &Link, out: &mut Vec<u8>) -> Result<(), Closed> {
        while let Some(request) = self.requests.pop_front_if(|request| request.partitions <= link.ready()) {
            let topics = self.topics.drain(..request.topics);
            let mut outcomes = self.indexes.drain(..request.partitions).map(|index| (index, link.take()));
            if request.wants_reply {
                let mut writer = ResponseWriter::begin(out, request.head, request.topics);
                topics.for_each(|(target, partitions)| {
                    let outcomes = outcomes.by_ref().take(partitions).map(|(index, outcome)| {
                        (index, outcome.map_err(|refusal| target.with_leader(cx, index, refusal)))
                    });
                    writer.topic(&target.label, outcomes)
                });
                writer.end(request.throttle_time_ms);
            } else if let Some(refusal) = outcomes.find_map(|(_, outcome)| outcome.err()) {
                link.meter.note_produced();
                return Err(Closed::Unacknowledged(refusal.code()));
            }
            link.meter.note_produced();
        }
        Ok(())
    }
}

fn claim(id: &[u8], version: i16) -> Result<Arc<Claim>, Malformed> {
    let id = str::from_utf8(id).map_err(|_| Malformed::new("a transactional id is not UTF-8"))?.into();
    let joining = match version {
        FIRST_THAT_ADDS_PARTITIONS.. => Joining::ByWriting,
        FIRST_WITH_ABORTABLE => Joining::BeforeOrAbort,
        _ => Joining::Before,
    };
    Ok(Arc::new(Claim { id, joining }))
}

#[inline]
fn resolve(
    last: &mut Option<(Rc<Target>, u64)>,
    cx: &Context,
    view: &View,
    label: &[u8],
    by_id: bool,
) -> Rc<Target> {
    if let Some((target, serial)) = last
        && (*serial, &*target.label, target.by_id) == (view.serial, label, by_id)
    {
        return target.clone();
    }
    let route = if by_id {
        Uuid::from_slice(label)
            .ok()
            .and_then(|id| view.route_by_id(TopicId(id)))
            .ok_or(ErrorCode::UnknownTopicId)
    } else {
        let name = String::from_utf8_lossy(label);
        view.route(&name).ok_or_else(|| cx.why_unknown(Operation::Write, &name))
    };
    let route = route.and_then(|route| {
        cx.rights.demand_for_records(Operation::Write, &route.topic)?;
        if route.topic.is_internal() {
            Err(ErrorCode::InvalidTopicException)
        } else {
            Ok(cx.shard.local_route(route))
        }
    });
    last.insert((Rc::new(Target { label: label.into(), by_id, route }), view.serial)).0.clone()
}
