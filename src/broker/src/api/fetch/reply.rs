//! Turns the shards' parts into a Fetch response.

use shardlog_cluster::PartitionId;
use shardlog_shards::{FileRange, Manner, MemoryRange, Outbound};
use shardlog_wire::fetch::{PartitionHead, ResponseWriter};
use shardlog_wire::frame::ResponseHead;
use shardlog_wire::{ApiKey, ErrorCode, Redirect, TopicId};

use super::session::{Round, TopicKey};
use crate::api::Context;
use crate::shard::{Part, Payload};
use crate::traffic::{Api, Flow};

/// `parts` is in the round's order. In a session it may leave out partitions that have no news.
pub(super) fn write(
    cx: &Context,
    out: &mut Outbound,
    head: ResponseHead,
    round: &mut Round,
    mut parts: Vec<Part>,
    read_committed: bool,
    throttle_time_ms: i32,
) {
    for part in parts.iter().filter(|part| part.is_throttled) {
        cx.shard.resources.leader_throttle.charge(part.len());
    }
    account(cx, round, &parts);
    let served: Vec<_> = parts.iter().filter(|part| part.len() > 0).map(|part| part.slot).collect();
    parts.retain(|part| round.is_news(part));

    let same_topic = |a: &Part, b: &Part| round.key(a.slot).0 == round.key(b.slot).0;
    let topic_sizes: Vec<_> = parts.chunk_by(same_topic).map(<[_]>::len).collect();
    let mut writer = ResponseWriter::begin(
        &mut out.bytes,
        head,
        Ok(round.session_id()),
        read_committed,
        topic_sizes.len(),
        throttle_time_ms,
    );
    let (mut parts, mut apart) = (parts.into_iter(), 0);
    for size in topic_sizes {
        match &round.key(parts.as_slice()[0].slot).0 {
            TopicKey::Name(name) => {
                writer.begin_topic(&mut out.bytes, name, TopicId(uuid::Uuid::nil()), size)
            }
            TopicKey::Id(id) => writer.begin_topic(&mut out.bytes, "", *id, size),
        }
        for mut part in parts.by_ref().take(size) {
            let head = PartitionHead {
                index: round.key(part.slot).1,
                bounds: part.bounds,
                aborted: if part.len() > 0 { std::mem::take(&mut part.aborted) } else { Vec::new() },
                diverging_epoch: part.diverging_epoch,
                preferred_replica: part.preferred_replica,
                redirect: part.bounds.err().and_then(|code| redirect(cx, round.key(part.slot), code)),
            };
            writer.begin_partition(&mut out.bytes, &head, part.len());
            match part.payload {
                Payload::Bytes(bytes) => out.bytes.extend_from_slice(&bytes),
                Payload::Range(range) => {
                    apart += range.len;
                    out.push_range(range);
                }
                Payload::Memory(range) => {
                    apart += range.len;
                    out.push_memory(range);
                }
            }
            writer.end_partition(&mut out.bytes, &head);
        }
        writer.end_topic(&mut out.bytes);
    }
    writer.end(&mut out.bytes, apart);
    // Producers wait for followers anyway.
    let gives_way = apart > 0 && !cx.handling.is_for_follower.get() && cx.shard.has_producers();
    out.manner = match gives_way {
        true if cx.handling.has_waited_for_disk() => Manner::Sparing,
        true => Manner::GivingWay,
        false => Manner::Bulk,
    };
    round.move_to_back(&served);
}

fn account(cx: &Context, round: &Round, parts: &[Part]) {
    let api = Api::new(ApiKey::Fetch, cx.handling.is_for_follower.get());
    for part in parts {
        if let Err(code) = part.bounds {
            cx.shard.ledger.borrow_mut().requests.record_error(api, code);
        } else if api == Api::FETCH
            && part.len() > 0
            && let Some(route) = round.key(part.slot).0.find(&cx.shard.view())
        {
            let (consumed_records, consumed_bytes) = (part.record_count, part.len() as u64);
            cx.shard.note_flow(route.topic.id, Flow { consumed_records, consumed_bytes, ..Flow::default() });
        }
    }
}

fn redirect(cx: &Context, (topic, index): &(TopicKey, i32), code: ErrorCode) -> Option<Redirect> {
    match (topic, code) {
        (&TopicKey::Id(topic), ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch) => {
            cx.shard.view().redirect(PartitionId { topic, index: *index }, cx.listener_name())
        }
        _ => None,
    }
}

/// Cuts the parts to `max_bytes` in all. The first with records keeps its first batch whatever its
/// size; of the others, none is left with less than a batch.
pub(super) fn fit(parts: &mut [Part], max_bytes: usize) {
    let (mut room, mut is_first) = (max_bytes, true);
    for part in parts.iter_mut().filter(|part| part.len() > 0) {
        let len =
            if is_first { part.len().min(room.max(part.first_batch_bytes)) } else { part.len().min(room) };
        // What a shard granted to its own first part, only the reply's first may keep.
        let overdrawn = !is_first
            && (part.oversize
                || matches!(
                    &part.payload,
                    Payload::Range(FileRange { permit: None, .. })
                        | Payload::Memory(MemoryRange { permit: None, .. })
                ));
        if len < part.len() {
            part.record_count = part.record_count.saturating_mul(len as u64) / part.len() as u64;
        }
        match &mut part.payload {
            payload if len < part.first_batch_bytes || overdrawn => *payload = Payload::Bytes(Vec::new()),
            Payload::Bytes(bytes) => bytes.truncate(len),
            Payload::Range(range) => range.len = len,
            Payload::Memory(range) => range.len = len,
        }
        (room, is_first) = (room.saturating_sub(part.len()), false);
    }
}
