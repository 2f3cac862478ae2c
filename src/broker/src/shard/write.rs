//! Writing what was appended, syncing it where the topic asks, and acknowledging it.
//!
//! Each partition is written once at the end of a turn, however many requests the turn brought.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use shardlog_cluster::PartitionId;
use shardlog_log::{BlockCache, Error, Mark, Prepare};
use shardlog_shards::{Budget, Permit, Signal, clock, ring, task};
use shardlog_wire::now_ms;

use super::{Awaited, MOVED, Replica, Shard, weight};
use crate::plane::Condition;
use crate::traffic::Flow;

/// With this much waiting, writing at once is better: the bytes are still in the CPU's cache.
const WRITE_EARLY_BYTES: usize = 512 << 10;
/// Leaves the shard's ring room for write-behind.
const SYNCS_AT_ONCE: usize = 24;
/// As many as the shard's ring has workers. Each holds its file open.
const DIRECT_WRITES_AT_ONCE: usize = 16;
const SYNC_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writing {
    Idle,
    Queued,
    /// Another thread is opening, loading, trimming or rolling its file, or a direct write is under way.
    Preparing,
}

pub(super) struct State {
    pub turn_ends: Signal,
    queued: RefCell<Vec<PartitionId>>,
    unwritten_bytes: Cell<usize>,
    staging: RefCell<Vec<u8>>,
    syncs: Budget,
    direct_writes: Budget,
    tails: BlockCache,
}

impl State {
    pub fn new(direct_cache_bytes: usize) -> Self {
        let (turn_ends, queued, unwritten_bytes, staging) = Default::default();
        Self {
            turn_ends,
            queued,
            unwritten_bytes,
            staging,
            syncs: Budget::new(SYNCS_AT_ONCE),
            direct_writes: Budget::new(DIRECT_WRITES_AT_ONCE),
            tails: BlockCache::new(direct_cache_bytes),
        }
    }
}

impl Shard {
    /// Woken by a turn's first append, this runs after all the tasks that were ready by then.
    pub(super) async fn end_turns(self: Rc<Self>) {
        loop {
            self.writes.turn_ends.wait().await;
            self.appends.turn_plain_bytes.set(0);
            self.send_outgoing();
            self.write_queued();
            self.send_outgoing();
        }
    }

    #[inline]
    pub(super) fn queue_write(&self, replica: &mut Replica) {
        if replica.writing == Writing::Idle {
            replica.writing = Writing::Queued;
            self.writes.queued.borrow_mut().push(replica.id);
            self.writes.turn_ends.raise();
        }
    }

    #[inline]
    pub(super) fn note_unwritten(self: &Rc<Self>, bytes: usize) {
        self.writes.unwritten_bytes.update(|unwritten| unwritten + bytes);
        if self.writes.unwritten_bytes.get() >= WRITE_EARLY_BYTES {
            // The checks since the last reading were not the disk's time.
            clock::now();
            self.write_queued();
        }
    }

    pub(super) fn write_queued(self: &Rc<Self>) {
        self.writes.unwritten_bytes.set(0);
        let (mut queued, now_ms) = (self.writes.queued.borrow_mut(), now_ms());
        for id in queued.drain(..) {
            _ = self.with_replica(id, |replica| {
                replica.waiters.begin_write(replica.log.written().offset);
                self.write(replica, now_ms)
            });
        }
    }

    fn write(self: &Rc<Self>, replica: &mut Replica, now_ms: i64) {
        if !self.resources.storage.is_direct() || !replica.log.has_unwritten() {
            return self.write_now(replica, None, now_ms);
        }
        // Planned only once there is room, so that it takes in all that was appended meanwhile.
        replica.writing = Writing::Preparing;
        let (shard, id) = (self.clone(), replica.id);
        task::spawn(async move {
            let room = shard.writes.direct_writes.take(1).await;
            shard.report_to(id, |shard, replica| {
                shard.write_now(replica, Some(room), shardlog_wire::now_ms())
            });
        });
        self.settle(replica);
    }

    /// `room` is for one direct write, and the jobs before it.
    fn write_now(self: &Rc<Self>, replica: &mut Replica, room: Option<Permit>, now_ms: i64) {
        let before = replica.log.written();
        replica.writing = Writing::Idle;
        if replica.is_frozen {
            return self.settle(replica);
        }
        match replica.log.write(now_ms, &mut self.writes.staging.borrow_mut()) {
            Ok(None) => {}
            Ok(Some(job)) => {
                replica.writing = Writing::Preparing;
                task::spawn(self.clone().prepare(replica.id, job, room));
            }
            Err(error) => self.fail_unwritten(replica, &error),
        }
        // For the laps that end with this write, and those that begin with the next.
        clock::now();
        self.note_growth(replica, before);
        self.settle(replica);
    }

    #[inline]
    fn note_growth(self: &Rc<Self>, replica: &mut Replica, before: Mark) {
        let after = replica.log.written();
        if after.bytes > before.bytes {
            let (produced_records, produced_bytes) =
                ((after.offset - before.offset) as u64, after.bytes - before.bytes);
            if replica.role.leader().is_ok() {
                self.note_flow(
                    replica.id.topic,
                    Flow { produced_records, produced_bytes, ..Flow::default() },
                );
            }
            let mut counters = self.counters.borrow_mut();
            counters.writes += 1;
            counters.written_bytes += after.bytes - before.bytes;
            counters.appended_records += (after.offset - before.offset) as u64;
            self.charge(replica, weight::write(after.bytes - before.bytes));
            replica.usage.written_bytes += after.bytes - before.bytes;
            self.note_dirty(replica, after.bytes - before.bytes);
            self.keep_headroom(replica, after.bytes - before.bytes);
            self.wake_readers(replica, Awaited::Written, after.bytes - before.bytes);
        }
    }

    async fn prepare(self: Rc<Self>, id: PartitionId, job: Prepare, mut room: Option<Permit>) {
        let (outcome, _descriptor) = match job.only_write() {
            Some((file, blocks, position)) => {
                let outcome = job.written(ring::write(file, blocks, position).await);
                outcome.iter().for_each(|written| written.keep_in(&self.writes.tails));
                room = None;
                (outcome, None)
            }
            None => {
                let descriptor = self.resources.opening_files.take(1).await;
                (self.resources.file_pool.run(|| job.run()).await, Some(descriptor))
            }
        };
        self.report_to(id, move |shard, replica| {
            let (before, now_ms) = (replica.log.written(), now_ms());
            if let Err(error) = replica.log.resume(outcome, now_ms) {
                shard.fail_unwritten(replica, &error);
            }
            if replica.log.written().segment != before.segment {
                shard.checkpoints.request(id);
            }
            shard.note_growth(replica, before);
            match room {
                Some(room) => shard.write_now(replica, Some(room), now_ms),
                None => shard.write(replica, now_ms),
            }
        });
    }

    /// The log has forgotten all beyond its written end.
    fn fail_unwritten(&self, replica: &mut Replica, error: &Error) {
        let (code, written) = (self.storage_error(error), replica.log.written().offset);
        self.fail_waiters(replica, code, |waiter| waiter.end > written);
        self.pause_for(replica, format_args!("its log cannot be written"));
    }

    /// Commits what is durable enough, and sets off the syncs that the rest needs.
    #[inline]
    pub(super) fn settle(self: &Rc<Self>, replica: &mut Replica) {
        let (written, config) = (replica.log.written(), &replica.route.config);
        let unsynced = (written.offset - replica.log.synced()) as u64;
        let sync_every =
            if config.flush_interval == Some(Duration::ZERO) { Some(1) } else { config.flush_messages };
        if sync_every.is_none_or(|records| unsynced < records) {
            replica.durable = written.offset;
        } else if !std::mem::replace(&mut replica.syncing, true) {
            self.start_sync(replica.id);
        }
        if let Some(interval) = config.flush_interval.filter(|interval| unsynced > 0 && !interval.is_zero())
            && !std::mem::replace(&mut replica.sync_timer_set, true)
        {
            let (shard, id) = (self.clone(), replica.id);
            task::spawn(async move {
                task::sleep(interval).await;
                shard.wherever(id, move |shard| task::spawn(shard.clone().sync_on_time(id)));
            });
        }
        self.advance(replica);
    }

    async fn sync_on_time(self: Rc<Self>, id: PartitionId) {
        self.sync(id).await;
        self.report_to(id, |shard, replica| {
            replica.sync_timer_set = false;
            shard.settle(replica);
        });
    }

    /// Syncs a log, unless a sync is under way: then this only waits a moment.
    pub(super) async fn sync(self: &Rc<Self>, id: PartitionId) {
        match self.with_replica(id, |replica| std::mem::replace(&mut replica.syncing, true)) {
            Ok(false) => self.clone().run_sync(id).await,
            _ => task::sleep(Duration::from_millis(1)).await,
        }
    }

    /// Then a sync of it may report success for data that an earlier one lost.
    pub(super) fn has_failed(&self, replica: &Replica) -> bool {
        self.resources.disks.condition_of(replica.log.directory()) == Condition::Failed
    }

    fn start_sync(self: &Rc<Self>, id: PartitionId) {
        task::spawn(self.clone().run_sync(id));
    }

    /// All that is written while this runs shares the next one.
    async fn run_sync(self: Rc<Self>, id: PartitionId) {
        // Planned only once there is room, so that it takes in all that was written meanwhile.
        let room = self.writes.syncs.take(1).await;
        let plan = |replica: &mut Replica| {
            replica.syncing = !self.has_failed(replica);
            replica.syncing.then(|| replica.log.flush())
        };
        let flush = match self.with_replica(id, plan) {
            Ok(Some(flush)) => flush,
            Err(MOVED) => return self.wherever(id, move |shard| shard.start_sync(id)),
            Ok(None) | Err(_) => return,
        };
        let on_ring = match flush.only_file().and_then(|file| file.into_os_file()) {
            Some(file) => Some(ring::sync(file).await),
            None => None,
        };
        let outcome = match on_ring.filter(ring::has_run) {
            Some(outcome) => flush.synced(outcome),
            None => self.resources.file_pool.run(move || flush.run()).await,
        };
        drop(room);
        if let Err(error) = &outcome {
            // Only opening its file is tried again. A failed sync takes the disk offline.
            self.storage_error(error);
            task::sleep(SYNC_RETRY).await;
        }
        self.counters.borrow_mut().syncs += 1;
        self.report_to(id, move |shard, replica| {
            if let Some(flushed) = outcome.ok().filter(|_| !shard.has_failed(replica)) {
                replica.log.flushed(flushed);
                replica.durable = replica.durable.max(flushed.0.offset);
                shard.forget_dirty(replica, flushed.0.bytes);
            }
            replica.syncing = false;
            shard.settle(replica);
        });
    }
}
