//! A partition's leader, for one leader epoch.
//!
//! Whoever could be elected next must hold a record before it is committed. That is every member of the
//! recorded ISR, and every follower that a proposal may yet add to it. An eligible replica could be elected too,
//! and is not waited for, so while there is one nothing is committed.

use std::time::{Duration, Instant};

use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use crate::{IsrProposal, Partition, PartitionEpoch, PartitionId, Revision};

/// How long the high watermark waits for a silent follower that was about to join the ISR.
const JOIN_PATIENCE: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// As configured.
    pub min_isr: usize,
    pub max_lag: Duration,
    pub max_lag_records: Option<i64>,
}

/// How far the leader's own log has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    /// Where the next batch would go.
    pub assigned: Offset,
    pub written: Offset,
    /// As durable as the topic asks.
    pub durable: Offset,
    pub committed: Offset,
}

/// A follower's fetch in this epoch, from a log that is a prefix of the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetch {
    pub broker: BrokerId,
    pub broker_epoch: Revision,
    /// Whether the metadata shows it registered under that epoch, and not stopping.
    pub may_join: bool,
    pub log_start: Offset,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Fetched(Fetch),
    /// Due several times within `max_lag`.
    Tick,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Effects {
    /// The high watermark has risen to here: acknowledge, and show, what lies below.
    pub commit: Option<Offset>,
    /// Send [`Leader::proposal`] now, and again for as long as there is one.
    pub propose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Membership {
    Outside,
    /// It keeps up. The high watermark waits for it, or under load it would never reach that.
    Close,
    Joining,
    Inside,
    Leaving,
}

#[derive(Clone, Debug)]
struct Follower {
    broker: BrokerId,
    membership: Membership,
    /// Its last fetch, when that came, and the leader's written end then.
    last: Option<(Fetch, Instant, Offset)>,
    /// A time after which it sent a fetch: when the one before came. The last may have lain unread while this broker
    /// was paused.
    asked_after: Option<Instant>,
    /// The last time at which it is known to have had all that the leader had.
    caught_up_at: Instant,
}

impl Follower {
    fn is_in_isr(&self) -> bool {
        matches!(self.membership, Membership::Inside | Membership::Leaving)
    }

    fn may_be_elected(&self) -> bool {
        self.is_in_isr() || self.membership == Membership::Joining
    }

    fn end(&self) -> Option<Offset> {
        self.last.map(|(fetch, ..)| fetch.end)
    }
}

#[derive(Clone, Debug)]
pub struct Leader {
    me: BrokerId,
    epoch: LeaderEpoch,
    partition_epoch: PartitionEpoch,
    /// With `min_isr` as it applies to this partition.
    limits: Limits,
    followers: Vec<Follower>,
    isr_size: usize,
    has_eligible: bool,
    is_proposing: bool,
    epoch_start: Offset,
    written: Offset,
    /// So that a follower is not dropped for one large batch that is on its way.
    written_at_last_tick: Offset,
    durable: Offset,
    high_watermark: Offset,
}

impl Leader {
    pub(super) fn new(me: BrokerId, partition: &Partition, limits: Limits, ends: Ends, now: Instant) -> Self {
        let mut leader = Self {
            me,
            epoch: partition.leader_epoch,
            partition_epoch: PartitionEpoch(-1),
            limits,
            followers: Vec::new(),
            isr_size: 0,
            has_eligible: false,
            is_proposing: false,
            epoch_start: ends.assigned,
            written: ends.written,
            written_at_last_tick: ends.committed,
            durable: ends.durable,
            high_watermark: ends.committed,
        };
        leader.follow(partition, limits, now);
        leader
    }

    /// The caller then reports its ends, which commits what the change allows.
    pub(super) fn follow(&mut self, partition: &Partition, limits: Limits, now: Instant) {
        self.limits = Limits { min_isr: partition.min_isr(limits.min_isr), ..limits };
        if partition.partition_epoch <= self.partition_epoch {
            return;
        }
        // The proposal has been carried out, or never will be.
        (self.partition_epoch, self.is_proposing) = (partition.partition_epoch, false);
        (self.isr_size, self.has_eligible) = (partition.isr.len(), !partition.eligible.is_empty());
        let before = std::mem::take(&mut self.followers);
        let follower = |&broker: &BrokerId| {
            let is_member = partition.isr_brokers().any(|&member| member == broker);
            let membership = if is_member { Membership::Inside } else { Membership::Outside };
            match before.iter().find(|known| known.broker == broker) {
                Some(known) => Follower { membership, ..known.clone() },
                None => Follower { broker, membership, last: None, asked_after: None, caught_up_at: now },
            }
        };
        self.followers = partition.replicas.iter().filter(|&&it| it != self.me).map(follower).collect();
    }

    #[inline]
    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Until the high watermark is here, an earlier leader may have shown a higher one.
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Whether writes that wait for the ISR are accepted.
    #[inline]
    pub fn has_enough_replicas(&self) -> bool {
        self.isr_size >= self.limits.min_isr
    }

    #[inline]
    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// Whether `broker` is in the recorded ISR; `None` if it is no follower at all.
    #[inline]
    pub fn is_in_isr(&self, broker: BrokerId) -> Option<bool> {
        self.followers.iter().find(|it| it.broker == broker).map(Follower::is_in_isr)
    }

    /// Each follower, and where its log ended at its last fetch in this epoch.
    pub fn follower_ends(&self) -> impl Iterator<Item = (BrokerId, Option<Offset>)> {
        self.followers.iter().map(|it| (it.broker, it.end()))
    }

    /// The last fetch of each follower in the ISR, if there was one.
    pub fn isr_fetches(&self) -> impl Iterator<Item = Option<Fetch>> {
        self.followers.iter().filter(|it| it.is_in_isr()).map(|it| it.last.map(|(fetch, ..)| fetch))
    }

    /// Whether all who could have replaced this leader have taken it for theirs within the length of a lease. What
    /// they said well before the lease ended does not count: this broker may have been paused since.
    pub fn is_confirmed(&self, lease: Duration, ended: Instant, now: Instant) -> bool {
        let is_recent = |it: &Follower| {
            it.asked_after.is_some_and(|at| now.duration_since(at) < lease && at + lease / 2 >= ended)
        };
        !self.has_eligible && self.followers.iter().filter(|it| it.may_be_elected()).all(is_recent)
    }

    /// Stays the same until the partition's record changes.
    pub fn proposal(&self, partition: PartitionId) -> Option<IsrProposal> {
        let that_are = |membership| self.followers.iter().filter(move |it| it.membership == membership);
        self.is_proposing.then(|| IsrProposal {
            partition,
            leader_epoch: self.epoch,
            partition_epoch: self.partition_epoch,
            drop: that_are(Membership::Leaving).map(|it| it.broker).collect(),
            add: that_are(Membership::Joining)
                .filter_map(|it| Some((it.broker, it.last?.0.broker_epoch)))
                .collect(),
            min_isr: self.limits.min_isr,
        })
    }

    /// The leader's log has grown, or has forgotten what it could not write.
    #[inline]
    pub fn wrote(&mut self, ends: Ends) -> Effects {
        (self.written, self.durable) = (ends.written, ends.durable);
        self.epoch_start = self.epoch_start.min(ends.assigned);
        Effects { commit: self.advance(), propose: false }
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Effects {
        let propose = match event {
            Event::Fetched(fetch) => self.note_fetch(fetch, now),
            Event::Tick => self.drop_laggards(now),
        };
        self.is_proposing |= propose;
        Effects { commit: self.advance(), propose }
    }

    fn note_fetch(&mut self, fetch: Fetch, now: Instant) -> bool {
        let is_far_behind = self.is_far_behind(fetch.end);
        let Some(follower) = self.followers.iter_mut().find(|it| it.broker == fetch.broker) else {
            return false;
        };
        let previous = follower.last;
        if let Some((known, ..)) = previous {
            // From an earlier life of that broker; the registered one never is, whatever another fetch claimed. Or
            // from a life that a proposal must not come to name without its having caught up.
            if fetch.broker_epoch < known.broker_epoch && !fetch.may_join
                || fetch.broker_epoch != known.broker_epoch && follower.membership == Membership::Joining
            {
                return false;
            }
        }
        follower.last = Some((fetch, now, self.written));
        follower.asked_after = previous.map(|(_, at, _)| at);
        let caught_up_at = match previous {
            _ if fetch.end >= self.written => Some(now),
            Some((_, at, written_then)) if fetch.end >= written_then => Some(at),
            _ => None,
        };
        follower.caught_up_at = follower.caught_up_at.max(caught_up_at.unwrap_or(follower.caught_up_at));
        if !matches!(follower.membership, Membership::Outside | Membership::Close) {
            return false;
        }
        let holds_all_committed = fetch.end >= self.high_watermark.max(self.epoch_start);
        follower.membership = match caught_up_at {
            _ if !fetch.may_join || is_far_behind => Membership::Outside,
            _ if holds_all_committed && !self.is_proposing => {
                follower.caught_up_at = now;
                Membership::Joining
            }
            Some(at) if now.duration_since(at) < JOIN_PATIENCE => Membership::Close,
            _ => Membership::Outside,
        };
        follower.membership == Membership::Joining
    }

    fn is_far_behind(&self, end: Offset) -> bool {
        self.limits.max_lag_records.is_some_and(|most| self.written_at_last_tick - end > most)
    }

    fn drop_laggards(&mut self, now: Instant) -> bool {
        // The controller kept them on record by a minimum other than this leader's.
        let mut propose = self.has_eligible && self.has_enough_replicas();
        for index in 0..self.followers.len() {
            let follower = &self.followers[index];
            let lags = follower.end() != Some(self.written)
                && now.duration_since(follower.caught_up_at) > self.limits.max_lag
                || self.is_far_behind(follower.end().unwrap_or(self.high_watermark));
            let is_silent = follower.last.is_none_or(|(_, at, _)| now.duration_since(at) >= JOIN_PATIENCE);
            self.followers[index].membership = match follower.membership {
                Membership::Close if is_silent => Membership::Outside,
                Membership::Inside if lags && !self.is_proposing => {
                    propose = true;
                    Membership::Leaving
                }
                unchanged => unchanged,
            };
        }
        self.written_at_last_tick = self.written;
        propose && !self.is_proposing
    }

    #[inline]
    fn advance(&mut self) -> Option<Offset> {
        let awaited = self.followers.iter().filter(|it| it.membership != Membership::Outside);
        let held = awaited.map(Follower::end).try_fold(self.durable, |held, end| Some(held.min(end?)))?;
        (held > self.high_watermark && self.has_enough_replicas() && !self.has_eligible).then(|| {
            self.high_watermark = held;
            held
        })
    }
}
