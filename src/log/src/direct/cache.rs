//! What is in memory of the segments that bypass the page cache.
//!
//! A segment's bytes never change, so nothing here goes stale: a cut or a compaction makes a segment anew, with
//! nothing in memory. A segment's lock is its shard's alone, except while another thread adds a cold read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use shardlog_shards::direct::Blocks;
use shardlog_shards::{Budget, Permit};

use crate::segment::SegmentFiles;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

/// Stretches of one segment, by the positions of their first blocks. They may overlap.
#[derive(Default)]
pub(crate) struct Extents {
    held: Mutex<BTreeMap<u64, (Bytes, Permit)>>,
    /// Held during a read from the disk, so that a fetch waits for a read-ahead rather than repeat it.
    pub(super) loading: Mutex<()>,
}

impl Extents {
    /// The stretch that holds `position`, and where it starts.
    pub(super) fn around(&self, position: u64) -> Option<(u64, Bytes)> {
        let held = locked(&self.held);
        let mut nearest = held.range(..=position).rev().take(2);
        let (&start, (bytes, _)) =
            nearest.find(|(start, (bytes, _))| position < **start + bytes.len() as u64)?;
        Some((start, bytes.clone()))
    }
}

/// Bounds the memory of the stretches that it takes in. The oldest go first.
pub struct BlockCache {
    room: Budget,
    most_stretches: usize,
    oldest_first: Mutex<VecDeque<(Weak<SegmentFiles>, u64)>>,
}

impl BlockCache {
    pub fn new(bytes: usize) -> Self {
        Self {
            room: Budget::new(bytes),
            most_stretches: bytes / Blocks::footprint(0),
            oldest_first: Mutex::default(),
        }
    }

    pub(crate) fn keep(&self, files: &Arc<SegmentFiles>, position: u64, bytes: Bytes) {
        if bytes.len() / Blocks::footprint(0) >= self.most_stretches {
            return;
        }
        let mut oldest_first = locked(&self.oldest_first);
        let permit = loop {
            // Those of a segment that is gone take no room, but are still listed.
            let has_place = oldest_first.len() < self.most_stretches;
            if let Some(permit) =
                has_place.then(|| self.room.try_take(Blocks::footprint(bytes.len()))).flatten()
            {
                break permit;
            }
            let Some((oldest, position)) = oldest_first.pop_front() else { return };
            if let Some(oldest) = oldest.upgrade() {
                locked(&oldest.extents.held).remove(&position);
            }
        };
        // A small write starts in the same block as the one before, and takes its place.
        let mut held = locked(&files.extents.held);
        if held.get(&position).is_none_or(|(known, _)| known.len() < bytes.len()) {
            let replaced = held.insert(position, (bytes, permit));
            if replaced.is_none_or(|(_, permit)| !self.room.has_given(&permit)) {
                oldest_first.push_back((Arc::downgrade(files), position));
            }
        }
    }
}
