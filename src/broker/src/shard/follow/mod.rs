//! A follower: where it asks its leader to go on, and what it does with the answer.
//!
//! A shard has a [`Fetcher`] for each leader, and several if that broker has more shards than this one, so that
//! all of those share the work.

mod fetcher;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fetcher::Fetcher;
use foldhash::HashMap;
use shardlog_cluster::partition::{Effects, Repair, repair};
use shardlog_cluster::{Backoff, PartitionId};
use shardlog_log::{Error, Mismatch};
use shardlog_shards::task;
use shardlog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, now_ms};

use super::{Replica, Shard};
use crate::plane::Condition;

/// After a fault that a change of leaders does not explain.
const FAULT_PAUSE: Duration = Duration::from_secs(1);
/// While this broker and the leader disagree about the metadata.
const SKEW_PAUSES: Backoff = Backoff::from_millis(2, 128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Lane {
    leader: BrokerId,
    number: usize,
}

/// A replica's state as a follower, for one leader epoch.
pub(super) struct Following {
    lane: Lane,
    /// As the leader last told them to a log that it found to be a prefix of its own.
    high_watermark: Offset,
    start: Offset,
    /// No fetch before this, and how long the pause was.
    paused: Option<(Instant, Duration)>,
    /// The fetcher waits to hear that all is written.
    is_awaited: bool,
    is_repairing: bool,
    is_trimming: bool,
}

/// What a fetch says of a follower's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Position {
    epoch: LeaderEpoch,
    start: Offset,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
}

enum Readiness {
    At(Position),
    /// The fetcher is told when its last batches are durable.
    Writing,
    PausedUntil(Instant),
    /// The fetcher is told if that changes.
    Away,
}

/// The leader's answer for one partition.
struct Answer {
    start: Offset,
    high_watermark: Offset,
    diverged: Option<(LeaderEpoch, Offset)>,
    batches: Bytes,
}

#[derive(Default)]
pub(super) struct State {
    fetchers: RefCell<HashMap<Lane, Rc<Fetcher>>>,
}

impl Shard {
    pub(super) fn follow(self: &Rc<Self>, replica: &mut Replica, leader: BrokerId) {
        let theirs = self.view().image.brokers.get(&leader).map_or(1, |broker| broker.shards.max(1));
        let number = replica.route.owner_among(theirs, replica.id).index() / self.peers.ids().len();
        let lane = Lane { leader, number };
        replica.following = Some(Following {
            lane,
            high_watermark: Offset(0),
            start: Offset(0),
            paused: None,
            is_awaited: false,
            is_repairing: false,
            is_trimming: false,
        });
        let mut fetchers = self.follows.fetchers.borrow_mut();
        fetchers.entry(lane).or_insert_with(|| Fetcher::start(self.clone(), lane)).add(replica.id);
    }

    /// Call [`Self::retire_fetchers`] after.
    pub(super) fn unfollow(&self, replica: &mut Replica) {
        if let Some(following) = replica.following.take() {
            self.follows.fetchers.borrow()[&following.lane].remove(replica.id);
        }
    }

    /// Ends the fetchers that have no partitions left, whatever they are waiting for.
    pub(super) fn retire_fetchers(&self) {
        self.follows.fetchers.borrow_mut().retain(|_, fetcher| !fetcher.retire_if_empty());
    }

    /// Has the replica's fetcher look at it again at once.
    pub(super) fn tell_fetcher(&self, replica: &Replica) {
        if let Some(following) = &replica.following {
            self.follows.fetchers.borrow()[&following.lane].review(replica.id);
        }
    }

    pub(super) fn advance_follower(&self, replica: &mut Replica) {
        let Some(following) = &mut replica.following else { return };
        let commit = Some(following.high_watermark.min(replica.durable));
        if replica.durable == replica.log.assigned() && std::mem::take(&mut following.is_awaited) {
            self.tell_fetcher(replica);
        }
        if !replica.cutting {
            self.carry_out(replica, Effects { commit, propose: false });
        }
    }

    fn readiness(&self, replica: &mut Replica, lane: Lane, now: Instant) -> Readiness {
        let throttled_until = self.is_throttled(replica).then(|| self.resources.follower_throttle.until(now));
        // A damaged log must not get back into the ISR.
        let is_barred =
            replica.soundness.damaged.is_some() && !replica.isr_has(self.resources.config.node_id);
        let Some(following) = replica.following.as_mut().filter(|it| it.lane == lane) else {
            return Readiness::Away;
        };
        if following.is_repairing || replica.closing || is_barred {
            return Readiness::Away;
        }
        replica.soundness.damaged.iter_mut().for_each(|active| *active = replica.role.epoch());
        if let Some(until) = following.paused.map(|(until, _)| until).max(throttled_until.flatten())
            && until > now
        {
            return Readiness::PausedUntil(until);
        }
        // The leader takes the fetch as word that all before it is as durable as the topic asks.
        let log = &replica.log;
        following.is_awaited = replica.durable != log.assigned();
        if following.is_awaited {
            return Readiness::Writing;
        }
        let (epoch, last_epoch) = (replica.role.epoch(), log.last_epoch());
        Readiness::At(Position { epoch, start: log.start(), end: replica.durable, last_epoch })
    }

    fn is_throttled(&self, replica: &Replica) -> bool {
        let me = self.resources.config.node_id;
        replica.route.config.follower_throttled.contains(replica.id.index, me) && !replica.isr_has(me)
    }

    /// Acts on the answer to a fetch at `asked`. Batches are queued, for the caller to have written.
    fn take_answer(
        self: &Rc<Self>,
        replica: &mut Replica,
        asked: Position,
        answer: Result<Answer, ErrorCode>,
    ) {
        let is_current = (replica.role.epoch(), replica.log.assigned(), replica.log.last_epoch())
            == (asked.epoch, asked.end, asked.last_epoch);
        let Some(following) = replica.following.as_mut().filter(|_| is_current && !replica.closing) else {
            return;
        };
        let Answer { start, high_watermark, diverged, batches } = match answer {
            Ok(answer) => answer,
            Err(
                ErrorCode::NotLeaderOrFollower
                | ErrorCode::FencedLeaderEpoch
                | ErrorCode::UnknownLeaderEpoch
                | ErrorCode::UnknownTopicId
                | ErrorCode::UnknownTopicOrPartition,
            ) => {
                let pause = SKEW_PAUSES.after(following.paused.map(|(_, last)| last));
                return following.paused = Some((Instant::now() + pause, pause));
            }
            Err(code) => return self.pause_for(replica, format_args!("its leader answers {code:?}")),
        };
        following.paused = None;
        if let Some(repair) = repair(replica, start, diverged) {
            return self.begin_repair(replica, repair, Bytes::new());
        }
        if let Some(following) = &mut replica.following {
            (following.high_watermark, following.start) = (high_watermark, start);
        }
        if self.is_throttled(replica) {
            self.resources.follower_throttle.charge(batches.len());
        }
        self.replicate(replica, batches);
        self.advance_follower(replica);
        self.follow_start(replica);
    }

    fn replicate(self: &Rc<Self>, replica: &mut Replica, batches: Bytes) {
        if batches.is_empty() {
            return;
        }
        // It goes on fetching, since the leader's word of its start may be what makes room.
        match self.resources.disks.condition_of(replica.log.directory()) {
            Condition::Well | Condition::Low => {}
            Condition::Full if replica.route.topic.is_internal() => {}
            _ => return self.pause_for(replica, format_args!("its disk is full or offline")),
        }
        self.counters.borrow_mut().replicated_bytes += batches.len() as u64;
        match replica.log.replicate(batches.clone(), now_ms()) {
            Ok(()) => {}
            // The leader's log starts within its first batch.
            Err(Mismatch::Overlaps { base }) if replica.log.start() == replica.log.assigned() => {
                return self.begin_repair(replica, Repair::RestartAt(base), batches);
            }
            Err(mismatch) => self.pause_for(replica, format_args!("of what its leader sent, {mismatch}")),
        }
        self.queue_write(replica);
    }

    /// Also after a write that failed, which another would at once do again.
    pub(super) fn pause_for(&self, replica: &mut Replica, why: std::fmt::Arguments) {
        if let Some(following) = &mut replica.following {
            following.paused = Some((Instant::now() + FAULT_PAUSE, FAULT_PAUSE));
            let (name, index) = (&replica.route.topic.name, replica.id.index);
            tracing::warn!("{name}-{index} is not being replicated: {why}");
        }
    }

    fn begin_repair(self: &Rc<Self>, replica: &mut Replica, repair: Repair, then: Bytes) {
        if let Some(following) = &mut replica.following {
            (following.is_repairing, following.high_watermark) = (true, Offset(0));
            let (shard, id, epoch) = (self.clone(), replica.id, replica.role.epoch());
            task::spawn(async move { _ = shard.repair(id, epoch, repair, then).await });
        }
    }

    /// Cuts the log, unless its epoch ends first, and appends `then`.
    async fn repair(
        self: Rc<Self>,
        id: PartitionId,
        epoch: LeaderEpoch,
        repair: Repair,
        then: Bytes,
    ) -> Result<(), ErrorCode> {
        let _turn = self.maintenance_turn(id).await?;
        self.await_writes(id).await?;
        let plan = |replica: &mut Replica| {
            // A broker that registers again follows afresh in the same epoch, and may have fetched on since.
            let is_wanted = replica.following.as_ref().is_some_and(|following| following.is_repairing);
            (is_wanted && replica.role.epoch() == epoch && !replica.closing).then(|| {
                (replica.cutting, replica.syncing) = (true, true);
                let (name, index, end) = (&replica.route.topic.name, id.index, replica.log.written().offset);
                match repair {
                    Repair::Truncate(to) => {
                        tracing::info!(
                            "{name}-{index} is cut from offset {end} to {to}, to match its leader"
                        );
                        replica.log.truncate(to, now_ms())
                    }
                    Repair::RestartAt(start) => {
                        tracing::info!("{name}-{index} ended at offset {end}, and starts afresh at {start}");
                        replica.log.restart_at(start, now_ms())
                    }
                }
            })
        };
        let Some(cut) = self.with_replica(id, plan)? else { return Ok(()) };
        let done = self.resources.file_pool.run(|| cut.run()).await;
        self.with_replica(id, |replica| {
            let (outcome, trash) = replica.log.cut_done(done);
            self.dispose_of(replica, trash);
            (replica.cutting, replica.syncing) = (false, false);
            replica.durable = replica.durable.min(replica.log.written().offset);
            replica.following.iter_mut().for_each(|following| following.is_repairing = false);
            match outcome {
                Ok(()) if replica.closing => {}
                Ok(()) => self.replicate(replica, then),
                // What the log holds is not known, and it would go on to tell its leader.
                Err(error @ Error::Fatal { .. }) => super::fatal(&error),
                Err(error) => {
                    self.storage_error(&error);
                    self.pause_for(replica, format_args!("its log cannot be cut"));
                }
            }
            self.counters.borrow_mut().truncations += 1;
            self.tell_fetcher(replica);
            self.assume_role(replica, Instant::now());
        })?;
        self.retire_fetchers();
        Ok(())
    }

    /// Deletes what the leader has deleted.
    fn follow_start(self: &Rc<Self>, replica: &mut Replica) {
        fn due(replica: &Replica) -> Option<Offset> {
            let start = replica.following.as_ref()?.start.min(replica.high_watermark());
            (start > replica.log.start()).then_some(start)
        }
        let (is_due, id) = (due(replica).is_some(), replica.id);
        if let Some(following) = replica.following.as_mut().filter(|it| is_due && !it.is_trimming) {
            following.is_trimming = true;
            let shard = self.clone();
            task::spawn(async move {
                // A failure has been logged, and the leader's next word of this partition tries again.
                while shard.trim(id, |replica| due(replica).ok_or(ErrorCode::OffsetOutOfRange)).await.is_ok()
                {
                }
                _ = shard.with_replica(id, |replica| {
                    replica.following.iter_mut().for_each(|following| following.is_trimming = false);
                });
            });
        }
    }
}
