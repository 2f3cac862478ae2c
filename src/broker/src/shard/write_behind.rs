//! Keeps appends to the page cache cheap.
//!
//! The kernel puts a thread to sleep that dirties pages faster than the disk takes them, and that
//! would stall a whole shard. So a shard hands its oldest dirty data to the disk well before then,
//! and if that falls behind, producers wait instead. Reserving space ahead of a busy log spares
//! each append the file system's accounting, and padding its file gets it larger folios.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_log::{Log, Mark, PADDING_STEP};
use shardlog_shards::{Signal, fs, host, ring, task};

use super::{Replica, Shard};

const CHUNK_BYTES: u64 = 8 << 20;
/// A log that fills a step faster than this gets one twice as large, and otherwise half.
const STEP_TIME: Duration = Duration::from_secs(2);
/// A log at the smallest step is only watched.
const SMALLEST_STEP: u64 = 128 << 10;
const LARGEST_STEP: u64 = 32 << 20;
/// Each holds a file open.
const RESERVATIONS_AT_ONCE: usize = 4;
/// Padding pays for a write of this size however slow its log is, since the next few need no new folio.
const LARGE_WRITE: u64 = PADDING_STEP / 8;
/// A log that has filled no step for this long may be quiet.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// How often a shard that writes much sets its count of dirty bytes against the machine's.
const RECOUNT_TIME: Duration = Duration::from_millis(500);
const LOGS_PER_TURN: usize = 256;

/// One replica's part in this.
pub(super) struct Backlog {
    /// Of the bytes written since the log was opened, how many have been handed to the disk.
    handed_over: u64,
    queued: bool,
    /// At how many bytes written to reserve again.
    next_reservation: u64,
    step: u64,
    stepped: Instant,
    /// Of the bytes written, those up to the end of the last large write that asked for padding.
    large_writes_end: u64,
}

impl Backlog {
    pub fn new(written: Mark) -> Self {
        Self {
            handed_over: written.bytes,
            queued: false,
            next_reservation: written.bytes + SMALLEST_STEP,
            step: SMALLEST_STEP,
            stepped: Instant::now(),
            large_writes_end: 0,
        }
    }

    /// The log has nothing reserved any more.
    fn start_over(&mut self, written: Mark) {
        *self = Self { handed_over: self.handed_over, queued: self.queued, ..Self::new(written) };
    }
}

#[derive(Default)]
pub(super) struct State {
    pub dirty_bytes: Cell<u64>,
    /// The logs with dirty data, in turn.
    queue: RefCell<VecDeque<PartitionId>>,
    over_threshold: Signal,
    congested: Cell<bool>,
    reserving: Cell<usize>,
}

fn dirty_bytes(replica: &Replica) -> u64 {
    replica.log.written().bytes - replica.backlog.handed_over
}

/// How much to hand over next, of the last `dirty` bytes of a file's `size`. The step that appends are still filling
/// waits for a later turn, or the disk would be given it twice.
fn next_chunk(size: u64, dirty: u64) -> u64 {
    let unfinished = size % PADDING_STEP;
    if dirty > unfinished { (dirty - unfinished).min(CHUNK_BYTES) } else { dirty }
}

/// Only once a checkpoint has synced it: XFS writes all that is dirty before it cuts a file, and appends would wait.
fn has_gone_quiet(replica: &Replica) -> bool {
    let (log, backlog) = (&replica.log, &replica.backlog);
    log.pads()
        && log.unsaved_bytes() < SMALLEST_STEP
        && log.unsaved_bytes() + backlog.large_writes_end <= log.written().bytes
        && backlog.stepped.elapsed() >= QUIET_TIME
}

impl Shard {
    #[inline]
    pub(super) fn note_dirty(self: &Rc<Self>, replica: &mut Replica, bytes: u64) {
        if self.resources.storage.is_direct() {
            replica.backlog.handed_over += bytes;
        } else {
            if !std::mem::replace(&mut replica.backlog.queued, true) {
                self.write_behind.queue.borrow_mut().push_back(replica.id);
            }
            self.set_dirty(self.write_behind.dirty_bytes.get() + bytes);
            if bytes >= LARGE_WRITE && self.pads_slow_logs() {
                replica.backlog.large_writes_end = replica.log.written().bytes;
                self.pad(replica);
            }
        }
        self.checkpoints.note_written(bytes);
        if replica.log.written().bytes >= replica.backlog.next_reservation {
            self.reserve(replica);
        }
    }

    /// Only a shard that writes much gains enough. The kernel counts all of a folio as dirty, so there must be room
    /// for one of each log.
    fn pads_slow_logs(&self) -> bool {
        let dirty_logs = self.write_behind.queue.borrow().len() as u64;
        self.writes_much() && dirty_logs * PADDING_STEP <= self.resources.write_behind_bytes
    }

    fn writes_much(&self) -> bool {
        self.write_behind.dirty_bytes.get() >= self.resources.write_behind_bytes / 8
    }

    fn pad(&self, replica: &mut Replica) {
        let (disks, directory) = (&self.resources.disks, replica.log.directory());
        if !replica.log.pads() && disks.takes_padding(directory) && disks.can_spare(directory, PADDING_STEP) {
            replica.log.start_padding();
        }
    }

    /// The disk has been given the log's first `bytes`, counted since it was opened.
    pub(super) fn forget_dirty(&self, replica: &mut Replica, bytes: u64) {
        let before = replica.backlog.handed_over;
        replica.backlog.handed_over = bytes.clamp(before, replica.log.written().bytes);
        self.set_dirty(self.write_behind.dirty_bytes.get() - (replica.backlog.handed_over - before));
    }

    /// For a replica that has left.
    pub(super) fn release_backlog(&self, replica: &mut Replica) {
        self.set_dirty(self.write_behind.dirty_bytes.get() - dirty_bytes(replica));
        if std::mem::take(&mut replica.backlog.queued) {
            self.write_behind.queue.borrow_mut().retain(|&id| id != replica.id);
        }
    }

    /// For a replica that arrives.
    pub(super) fn adopt_backlog(&self, replica: &mut Replica) {
        self.queue_again(replica);
        self.set_dirty(self.write_behind.dirty_bytes.get() + dirty_bytes(replica));
    }

    /// Drops closed logs from the queue, which a shard with little dirty data never works through.
    pub(super) fn prune_write_behind(&self) {
        self.write_behind.queue.borrow_mut().retain(|id| self.replicas.borrow().contains_key(id));
    }

    #[inline]
    fn set_dirty(&self, bytes: u64) {
        let (state, threshold) = (&self.write_behind, self.resources.write_behind_bytes);
        state.dirty_bytes.set(bytes);
        if bytes > threshold {
            state.over_threshold.raise();
        }
        match (state.congested.replace(bytes > 2 * threshold), state.congested.get()) {
            (false, true) => _ = self.resources.congested_shards.fetch_add(1, Ordering::Relaxed),
            (true, false) => _ = self.resources.congested_shards.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
    }

    pub(super) async fn write_behind(self: Rc<Self>) {
        let state = &self.write_behind;
        loop {
            state.over_threshold.wait().await;
            while state.dirty_bytes.get() > self.resources.write_behind_bytes {
                let Some(id) = state.queue.borrow_mut().pop_front() else { break };
                self.hand_over_chunk(id).await;
                _ = self.with_replica(id, |replica| self.queue_again(replica));
            }
        }
    }

    /// For a log that is not in the queue.
    fn queue_again(&self, replica: &mut Replica) {
        replica.backlog.queued = dirty_bytes(replica) > 0;
        self.write_behind.queue.borrow_mut().extend(replica.backlog.queued.then_some(replica.id));
    }

    /// The kernel writes old data by itself, and anyone may sync. A log's own pages do not show that once it has been
    /// written again within the same folio, so with many logs write-behind would start long before it is needed.
    pub(super) async fn keep_recounting_dirty(self: Rc<Self>) {
        let count = &self.write_behind.dirty_bytes;
        loop {
            task::sleep(RECOUNT_TIME).await;
            let counted = count.get();
            if self.writes_much()
                && let Some(most) = self.resources.file_pool.run(host::dirty_bytes).await
            {
                self.forget_oldest_dirty(counted.min(count.get()).saturating_sub(most)).await;
            }
        }
    }

    async fn forget_oldest_dirty(&self, mut bytes: u64) {
        while bytes > 0 {
            for _ in 0..LOGS_PER_TURN {
                let Some(id) = self.write_behind.queue.borrow_mut().pop_front_if(|_| bytes > 0) else {
                    return;
                };
                _ = self.with_replica(id, |replica| {
                    let part = dirty_bytes(replica).min(bytes);
                    self.forget_dirty(replica, replica.backlog.handed_over + part);
                    self.queue_again(replica);
                    bytes -= part;
                });
            }
            task::next_turn().await;
        }
    }

    async fn hand_over_chunk(self: &Rc<Self>, id: PartitionId) {
        let plan = |replica: &mut Replica| {
            let (written, from) = (replica.log.written(), replica.backlog.handed_over);
            (
                from,
                written.bytes - from,
                written.position,
                replica.log.active_file().and_then(|file| file.into_os_file()),
            )
        };
        match self.with_replica(id, plan) {
            Err(_) | Ok((_, 0, ..)) => {}
            Ok((from, dirty, size, Some(file))) if dirty <= size => {
                let len = next_chunk(size, dirty);
                // The kernel writes the oldest data by itself too. What is newer may then wait, and grow.
                let mut done = len - fs::dirty_bytes(&file, size - dirty, len as usize) as u64;
                if done == 0 {
                    // The log's next sync reports any error.
                    _ = ring::write_behind(file, size - dirty, len as u32).await;
                    done = len;
                }
                _ = self.with_replica(id, |replica| self.forget_dirty(replica, from + done));
            }
            Ok(_) if self.with_replica(id, |replica| self.has_failed(replica)) == Ok(true) => {
                _ = self.with_replica(id, |replica| self.forget_dirty(replica, u64::MAX));
            }
            // It reaches back into a sealed segment, or the file has been closed.
            Ok(_) => self.sync(id).await,
        }
    }

    /// So that the files of a log at rest hold nothing but batches.
    pub(super) async fn keep_ending_padding(self: Rc<Self>) {
        loop {
            task::sleep(QUIET_TIME).await;
            for id in self.survey(|replica| has_gone_quiet(replica).then_some(replica.id)).await {
                let end = |replica: &mut Replica| {
                    let is_due = has_gone_quiet(replica) && !replica.closing && !self.has_failed(replica);
                    let turn = replica.maintenance.try_take(1).filter(|_| is_due)?;
                    replica.log.end_padding();
                    replica.backlog.start_over(replica.log.written());
                    Some(turn)
                };
                if let Ok(Some(_turn)) = self.with_replica(id, end) {
                    // A failure has been logged, and the next round tries again.
                    _ = self.write_while(id, Log::is_ending_padding).await;
                }
            }
        }
    }

    fn reserve(self: &Rc<Self>, replica: &mut Replica) {
        let (written, backlog) = (replica.log.written(), &mut replica.backlog);
        let step = if backlog.stepped.elapsed() < STEP_TIME { backlog.step * 2 } else { backlog.step / 2 };
        backlog.step = step.clamp(SMALLEST_STEP, LARGEST_STEP);
        (backlog.stepped, backlog.next_reservation) = (Instant::now(), written.bytes + backlog.step);

        let (step, is_busy) = (backlog.step, backlog.step > SMALLEST_STEP);
        if is_busy {
            self.pad(replica);
        }

        // Half a step more, to last until the next reservation has been made.
        let len = (step * 3 / 2).min(replica.route.log_config.segment_bytes.saturating_sub(written.position));
        let reserving = &self.write_behind.reserving;
        if is_busy
            && len > 0
            && self.resources.disks.can_spare(replica.log.directory(), len)
            && reserving.get() < RESERVATIONS_AT_ONCE
            && let Some(file) = replica.log.active_file().and_then(|file| file.into_os_file())
        {
            reserving.update(|count| count + 1);
            let shard = self.clone();
            task::spawn(async move {
                // Appends work without it.
                _ = ring::reserve(file, written.position, len).await;
                shard.write_behind.reserving.update(|count| count - 1);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_that_is_being_filled_goes_to_the_disk_last() {
        const STEP: u64 = PADDING_STEP;
        assert_eq!(next_chunk(3 * STEP + 100, STEP + 500), STEP + 400);
        assert_eq!(next_chunk(3 * STEP + 100, 100), 100);
        assert_eq!(next_chunk(3 * STEP + 100, 40), 40);
        assert_eq!(next_chunk(3 * STEP, STEP), STEP);
        assert_eq!(next_chunk(1 << 30, 1 << 29), CHUNK_BYTES);
    }
}
