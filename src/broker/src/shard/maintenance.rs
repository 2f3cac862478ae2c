//! A shard's periodic work on its logs: checkpoints, retention, and forgetting producers.
//! The disk work is on the background pool.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use shardlog_cluster::PartitionId;
use shardlog_log::{Checkpoint, Error, Log, Saved, Trash};
use shardlog_shards::{Pace, Permit, task};
use shardlog_wire::{ErrorCode, Offset, now_ms};

use super::write::Writing;
use super::{Awaited, Replica, Shard};

/// Whatever the interval, a shard checkpoints after writing this much. It bounds the scan after a
/// crash, and the index entries in memory.
const CHECKPOINT_BYTES: u64 = 4 << 30;
const TICK: Duration = Duration::from_secs(1);
/// For the rare waits that have no signal of their own.
const MOMENT: Duration = Duration::from_millis(1);
/// How many ticks a deletion waits for readers beyond its delay.
const TICKS_FOR_READERS: usize = 60;

#[derive(Default)]
pub(super) struct State {
    /// Logs to checkpoint at the next tick.
    requested: RefCell<HashSet<PartitionId>>,
    written_bytes: Cell<u64>,
}

impl State {
    pub fn request(&self, id: PartitionId) {
        self.requested.borrow_mut().insert(id);
    }

    /// Returns whether one had been requested.
    pub fn withdraw(&self, id: PartitionId) -> bool {
        self.requested.borrow_mut().remove(&id)
    }

    #[inline]
    pub fn note_written(&self, bytes: u64) {
        self.written_bytes.update(|written| written + bytes);
    }
}

impl Shard {
    pub(super) fn start_maintenance(self: &Rc<Self>) {
        task::spawn(self.clone().keep_checkpoints());
        task::spawn(self.clone().keep_retention());
        task::spawn(self.clone().keep_expiring_producers());
        task::spawn(self.clone().keep_marking_damage());
        if self.resources.config.log_padding {
            task::spawn(self.clone().keep_ending_padding());
        }
        if let Some(interval) = self.resources.config.log_scrub_interval {
            task::spawn(self.clone().keep_scrubbing(interval));
        }
        if self.resources.config.log_cleaner_enable {
            task::spawn(self.clone().keep_compacting());
        }
    }

    /// The right to checkpoint, trim, move or close a log, which one task has at a time.
    pub async fn maintenance_turn(&self, id: PartitionId) -> Result<Permit, ErrorCode> {
        Ok(self.with_replica(id, |replica| replica.maintenance.clone())?.take(1).await)
    }

    /// Ends a log's appends, and waits until what it took is written and no job works on it.
    pub(super) async fn quiesce(self: &Rc<Self>, id: PartitionId) -> Result<Permit, ErrorCode> {
        self.with_replica(id, |replica| replica.closing = true)?;
        let turn = self.maintenance_turn(id).await?;
        self.await_writes(id).await?;
        // No sync may start from here on.
        self.with_replica(id, |replica| replica.syncing = true)?;
        Ok(turn)
    }

    /// Returns once no write or sync of a log is under way.
    pub(super) async fn await_writes(&self, id: PartitionId) -> Result<(), ErrorCode> {
        while self.with_replica(id, |replica| replica.writing != Writing::Idle || replica.syncing)? {
            task::sleep(MOMENT).await;
        }
        Ok(())
    }

    pub async fn stop(self: Rc<Self>) -> Result<(), Error> {
        let (mut turns, mut ids) = (Vec::new(), Vec::new());
        for id in self.survey(|replica| Some(replica.id)).await {
            turns.extend(self.quiesce(id).await);
            ids.extend(
                self.with_replica(id, |replica| replica.log.needs_last_checkpoint())
                    .is_ok_and(|needed| needed)
                    .then_some(id),
            );
        }
        let outcome = self.checkpoint(ids, true).await;
        // Nothing touches the logs again.
        std::mem::forget(turns);
        outcome
    }

    async fn keep_checkpoints(self: Rc<Self>) {
        let (state, interval) = (&self.checkpoints, self.resources.config.log_checkpoint_interval);
        let mut last_full = Instant::now();
        loop {
            task::sleep(interval.clamp(MOMENT, TICK)).await;
            let mut due = state.requested.take();
            if last_full.elapsed() >= interval || state.written_bytes.get() >= CHECKPOINT_BYTES {
                last_full = Instant::now();
                state.written_bytes.set(0);
                due.extend(self.survey(|replica| replica.log.is_dirty().then_some(replica.id)).await);
            }
            let turn = |id| {
                let turn = self.with_replica(id, |replica| replica.maintenance.try_take(1)).ok()?;
                // Whoever is maintaining the log may write no checkpoint.
                if turn.is_none() {
                    state.request(id);
                }
                Some((id, turn?))
            };
            let (ids, _turns): (Vec<_>, Vec<_>) = due.into_iter().filter_map(turn).unzip();
            if let Err(error) = self.checkpoint(ids, false).await {
                self.storage_error(&error);
            }
        }
    }

    /// The caller has the logs' turns. Returns the first error.
    async fn checkpoint(self: &Rc<Self>, ids: Vec<PartitionId>, last: bool) -> Result<(), Error> {
        let mut planned = (Vec::new(), Vec::new());
        for some in ids.chunks(128) {
            planned.extend(some.iter().filter_map(|&id| {
                let plan = |it: &mut Replica| (!self.has_failed(it)).then(|| (id, it.log.checkpoint(last)));
                self.with_replica(id, plan).ok().flatten()
            }));
            task::next_turn().await;
        }
        let (ids, jobs) = planned;
        if jobs.is_empty() {
            return Ok(());
        }
        let saved = self.resources.background_pool.run(|| Checkpoint::run_all(jobs)).await;
        let mut outcome = Ok(());
        for (count, (id, saved)) in ids.into_iter().zip(saved).enumerate() {
            outcome = outcome.and(self.finish_checkpoint(id, saved));
            if count % 128 == 127 {
                task::next_turn().await;
            }
        }
        outcome
    }

    /// Runs one log's checkpoint. The caller has its turn.
    pub(super) async fn run_checkpoint(
        self: &Rc<Self>,
        id: PartitionId,
        job: Checkpoint,
    ) -> Result<(), Error> {
        let saved = self.resources.background_pool.run(|| job.run()).await;
        self.finish_checkpoint(id, saved)
    }

    fn finish_checkpoint(self: &Rc<Self>, id: PartitionId, saved: Saved) -> Result<(), Error> {
        let finish = |replica: &mut Replica| {
            let (outcome, trash) = replica.log.saved(saved);
            // Here, since the caller hears of only one error.
            if let Some(error) = outcome.as_ref().err().filter(|error| error.is_disk_failure()) {
                self.resources.disks.fail(&self.resources.storage, error);
            }
            self.dispose_of(replica, trash);
            self.forget_dirty(replica, replica.log.written().bytes - replica.log.unsaved_bytes());
            replica.waiters.shrink_to_fit();
            self.counters.borrow_mut().checkpoints += u64::from(outcome.is_ok());
            outcome
        };
        self.with_replica(id, finish).unwrap_or(Ok(()))
    }

    pub(super) fn dispose_of(self: &Rc<Self>, replica: &Replica, trash: Trash) {
        if !trash.is_empty() {
            task::spawn(self.clone().empty_trash(trash, replica.route.config.file_delete_delay));
        }
    }

    async fn empty_trash(self: Rc<Self>, trash: Trash, delay: Duration) {
        let began = Instant::now();
        while began.elapsed() < delay && !self.resources.disks.is_any_short() {
            task::sleep(delay.saturating_sub(began.elapsed()).min(TICK)).await;
        }
        for _ in (0..TICKS_FOR_READERS).take_while(|_| trash.is_in_use()) {
            task::sleep(TICK).await;
        }
        let mut pace = Pace::default();
        if let Err(error) = self.resources.background_pool.run(move || trash.empty(|| pace.step())).await {
            self.storage_error(&error);
        }
    }

    async fn keep_retention(self: Rc<Self>) {
        task::sleep(self.resources.config.log_initial_task_delay).await;
        let retained_from = |replica: &Replica| replica.log.retained_from(replica.high_watermark(), now_ms());
        loop {
            for id in self
                .survey(|replica| replica.log.has_expired_below(retained_from(replica)).then_some(replica.id))
                .await
            {
                // A failure has been logged, and the next round tries again.
                _ = self.trim(id, |replica| Ok(retained_from(replica))).await;
            }
            task::sleep(self.resources.config.log_retention_check_interval.max(MOMENT)).await;
        }
    }

    /// Durably raises a log's start to what `start` says, which is at most the high watermark, and
    /// drops the segments below. Returns the log's start.
    pub async fn trim(
        self: &Rc<Self>,
        id: PartitionId,
        start: impl FnOnce(&Replica) -> Result<Offset, ErrorCode>,
    ) -> Result<Offset, ErrorCode> {
        let _turn = self.maintenance_turn(id).await?;
        let start = self.with_replica(id, |replica| start(replica))??;
        if self.with_replica(id, |replica| replica.log.advance_start(start))? {
            self.roll(id).await?;
            self.with_replica(id, |replica| replica.log.advance_start(start))?;
        }
        if let Some(job) = self.with_replica(id, |replica| {
            replica.log.is_dirty().then(|| replica.log.checkpoint(false).binding())
        })? {
            self.run_checkpoint(id, job).await.map_err(|error| self.storage_error(&error))?;
        }
        self.with_replica(id, |replica| {
            // Followers learn of a leader's start, and it of theirs.
            self.wake_readers(replica, Awaited::Written, u64::MAX);
            self.tell_fetcher(replica);
            replica.log.start()
        })
    }

    /// Carries out the roll that the log has asked for. The caller has its turn.
    pub(super) async fn roll(self: &Rc<Self>, id: PartitionId) -> Result<(), ErrorCode> {
        self.write_while(id, Log::is_rolling).await
    }

    /// Has the log do what it has left to its next write, and waits for as long as that `is_due`.
    pub(super) async fn write_while(
        self: &Rc<Self>,
        id: PartitionId,
        is_due: fn(&Log) -> bool,
    ) -> Result<(), ErrorCode> {
        self.with_replica(id, |replica| self.queue_write(replica))?;
        self.write_queued();
        while self.with_replica(id, |replica| is_due(&replica.log))? {
            task::sleep(MOMENT).await;
        }
        Ok(())
    }

    async fn keep_expiring_producers(self: Rc<Self>) {
        loop {
            task::sleep(self.resources.config.producer_id_expiration_check_interval.max(MOMENT)).await;
            let cutoff_ms =
                now_ms().saturating_sub(self.view().config.producer_id_expiration.as_millis() as i64);
            self.survey(|replica| {
                replica.log.expire_producers(cutoff_ms);
                None::<()>
            })
            .await;
        }
    }
}
