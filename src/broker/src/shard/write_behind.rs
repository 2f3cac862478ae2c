//! Keeps appends to the page cache from waiting.
//!
//! The kernel puts a thread to sleep that dirties pages faster than the disk takes them, and that
//! would stall a whole shard. So a shard hands its oldest dirty data to the disk well before then,
//! and if that falls behind, producers wait instead.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use shardlog_cluster::PartitionId;
use shardlog_log::{Mark, PADDING_STEP};
use shardlog_shards::{Signal, fs, ring, task};

use super::{REPLICAS_PER_TURN, Replica, Shard};

const CHUNK_BYTES: u64 = 8 << 20;

/// One replica's part in this.
pub(super) struct Backlog {
    /// Of the bytes written since the log was opened, how many have been handed to the disk.
    handed_over: u64,
    queued: bool,
}

impl Backlog {
    pub fn new(written: Mark) -> Self {
        Self { handed_over: written.bytes, queued: false }
    }
}

#[derive(Default)]
pub(super) struct State {
    dirty_bytes: Cell<u64>,
    /// The logs with dirty data, in turn.
    queue: RefCell<VecDeque<PartitionId>>,
    over_threshold: Signal,
    writes_much: Cell<bool>,
    congested: Cell<bool>,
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

/// Sets one shard's `flag`. `shards` counts those that have it.
#[inline]
fn set_counted(flag: &Cell<bool>, is_set: bool, shards: &AtomicUsize) {
    match (flag.replace(is_set), is_set) {
        (false, true) => _ = shards.fetch_add(1, Ordering::Relaxed),
        (true, false) => _ = shards.fetch_sub(1, Ordering::Relaxed),
        _ => {}
    }
}

impl Shard {
    #[inline]
    pub(super) fn note_dirty(&self, replica: &mut Replica, bytes: u64) {
        if self.resources.storage.is_direct() {
            replica.backlog.handed_over += bytes;
        } else {
            self.queue_if_dirty(replica);
            self.set_dirty(self.write_behind.dirty_bytes.get() + bytes);
        }
        self.checkpoints.note_written(bytes);
    }

    pub(super) fn writes_much(&self) -> bool {
        self.write_behind.writes_much.get()
    }

    /// At most.
    pub(super) fn dirty_logs(&self) -> u64 {
        self.write_behind.queue.borrow().len() as u64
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
        set_counted(&state.writes_much, bytes >= threshold / 8, &self.resources.writing_shards);
        set_counted(&state.congested, bytes > 2 * threshold, &self.resources.congested_shards);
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

    #[inline]
    fn queue_if_dirty(&self, replica: &mut Replica) {
        if !replica.backlog.queued && dirty_bytes(replica) > 0 {
            replica.backlog.queued = true;
            self.write_behind.queue.borrow_mut().push_back(replica.id);
        }
    }

    /// For a log that has been taken from the queue.
    fn queue_again(&self, replica: &mut Replica) {
        replica.backlog.queued = false;
        self.queue_if_dirty(replica);
    }

    pub fn dirty_count(&self) -> u64 {
        self.write_behind.dirty_bytes.get()
    }

    /// When the count was `counted`, no more than `most` was dirty. The oldest data is taken to have gone.
    pub async fn correct_dirty_count(self: Rc<Self>, counted: u64, most: u64) {
        let mut bytes = counted.min(self.dirty_count()).saturating_sub(most);
        while bytes > 0 {
            for _ in 0..REPLICAS_PER_TURN {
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
