//! Who may read what of a replica, and what a leader learns from its followers' fetches.

use std::sync::Arc;
use std::time::Instant;

use shardlog_cluster::Revision;
use shardlog_cluster::partition::{Comparison, Event, Fetch, Leader, Role, compare};
use shardlog_log::Read;
use shardlog_wire::{BrokerId, ErrorCode};

use super::{Part, Query, Replica, Shard, Want};

#[derive(Clone, Debug)]
pub(crate) enum Reader {
    /// With its whereabouts, if it may read from followers.
    Consumer(Option<Whereabouts>),
    Follower(Follower),
}

#[derive(Clone, Debug)]
pub(crate) struct Whereabouts {
    pub has_rack: bool,
    /// The other brokers that are nearer to it than this one.
    pub nearer: Arc<[BrokerId]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Follower {
    pub broker: BrokerId,
    pub broker_epoch: Revision,
    pub may_join: bool,
}

type Plan = Result<(Part, Option<Read>), ErrorCode>;

/// An answer with no records, which must not be kept waiting.
fn at_once(part: Part) -> Plan {
    Ok((Part { available: u64::MAX, ..part }, None))
}

impl Shard {
    #[inline]
    pub(super) fn plan(&self, replica: &mut Replica, query: &Query, want: &Want, now: Instant) -> Plan {
        replica.role.check_epoch(want.current_epoch)?;
        match (&query.reader, &replica.role) {
            (Reader::Follower(follower), _) => {
                self.for_follower(replica, *follower, query.is_news, want, now)
            }
            (Reader::Consumer(place), Role::Leader(leader)) => {
                from_leader(replica, leader, place.as_ref().map(|it| &*it.nearer), query, want)
            }
            (Reader::Consumer(Some(_)), Role::Follower { .. })
                if replica.isr_has(self.resources.config.node_id) && follower_can_serve(replica, want) =>
            {
                Ok((bare(replica, want), for_consumer(replica, query, want)))
            }
            // Only the leader can say that an offset is out of range, which makes a consumer skip or replay records.
            // After an error franz-go would keep asking here. One without a rack came by stale metadata.
            (Reader::Consumer(Some(Whereabouts { has_rack: true, .. })), &Role::Follower { leader, .. }) => {
                at_once(Part { preferred_replica: Some(leader), ..bare(replica, want) })
            }
            (Reader::Consumer(_), _) => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    fn for_follower(
        &self,
        replica: &mut Replica,
        who: Follower,
        is_news: bool,
        want: &Want,
        now: Instant,
    ) -> Plan {
        let Follower { broker, broker_epoch, may_join } = who;
        let is_in_isr = replica.role.leader()?.is_in_isr(broker).ok_or(match want.current_epoch {
            Some(_) => ErrorCode::UnknownLeaderEpoch,
            None => ErrorCode::NotLeaderOrFollower,
        })?;
        let diverged = |epoch, end| Part { diverging_epoch: Some((epoch, end)), ..bare(replica, want) };
        match compare(replica, want.offset, want.last_epoch) {
            Comparison::Prefix => {}
            Comparison::Diverged(epoch, end) => return at_once(diverged(epoch, end)),
            Comparison::BeyondEnd => {
                return at_once(diverged(replica.role.epoch(), replica.log.written().offset));
            }
            // Not an error, which would hide the start from it.
            Comparison::BelowStart => return at_once(bare(replica, want)),
            Comparison::FutureEpoch => return Err(ErrorCode::OffsetOutOfRange),
        }
        if let Role::Leader(leader) = &mut replica.role
            && is_news
        {
            let fetch = Fetch { broker, broker_epoch, may_join, log_start: want.log_start, end: want.offset };
            let effects = leader.step(Event::Fetched(fetch), now);
            self.carry_out(replica, effects);
        }

        let (config, bounds) = (&self.resources.config, replica.bounds());
        let is_throttled =
            !is_in_isr && replica.route.config.leader_throttled.contains(want.id.index, config.node_id);
        let part = Part { is_throttled, ..bare(replica, want) };
        let is_held_back = is_throttled && self.resources.leader_throttle.until(now).is_some();
        let read = replica.log.read(want.offset, replica.log.written()).filter(|_| !is_held_back);
        let must_hear = want.told.is_some_and(|told| {
            told.log_start != bounds.log_start || config.replication.reads_from_followers && told != bounds
        });
        if must_hear && read.is_none() { at_once(part) } else { Ok((part, read)) }
    }
}

#[inline]
fn bare(replica: &Replica, want: &Want) -> Part {
    Part::empty(want.slot, Ok(replica.bounds()))
}

#[inline]
fn for_consumer(Replica { log, .. }: &Replica, query: &Query, want: &Want) -> Option<Read> {
    if query.read_committed { log.read_stable(want.offset) } else { log.read(want.offset, log.committed()) }
}

#[inline]
fn from_leader(
    replica: &Replica,
    leader: &Leader,
    nearer: Option<&[BrokerId]>,
    query: &Query,
    want: &Want,
) -> Plan {
    let part = bare(replica, want);
    match compare(replica, want.offset, want.last_epoch) {
        Comparison::Prefix => {}
        Comparison::Diverged(epoch, end) => {
            return at_once(Part { diverging_epoch: Some((epoch, end)), ..part });
        }
        _ => return Err(ErrorCode::OffsetOutOfRange),
    }
    let preferred = nearer.and_then(|nearer| {
        let serves =
            |it: &Fetch| nearer.contains(&it.broker) && (it.log_start..=it.end).contains(&want.offset);
        leader.isr_fetches().flatten().filter(serves).max_by_key(|fetch| fetch.end)
    });
    match preferred {
        Some(fetch) => at_once(Part { preferred_replica: Some(fetch.broker), ..part }),
        None => Ok((part, for_consumer(replica, query, want))),
    }
}

/// A follower learns of epochs from records alone, so it may lack one that its leader accepts, and the two would refer a
/// consumer back and forth. But nobody diverges within the current epoch, and at the end there is nothing to get wrong.
fn follower_can_serve(replica: &Replica, want: &Want) -> bool {
    let is_at_end = want.offset == replica.log.written().offset;
    let last_epoch = want.last_epoch.filter(|&epoch| epoch != replica.role.epoch() && !is_at_end);
    compare(replica, want.offset, last_epoch) == Comparison::Prefix
}
