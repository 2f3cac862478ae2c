//! What a log remembers of idempotent producers, to tell a retry from a new batch and from a gap.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use shardlog_wire::batch::{BatchHeader, Producer};
use shardlog_wire::{ErrorCode, Offset, ProducerId};

use crate::Storage;

/// Clients keep at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;
/// A log with no more producers than this never forgets one early, whatever other logs hold.
const ASSURED_PRODUCERS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub base_offset: Offset,
    pub timestamp: i64,
    last_offset_delta: i32,
    base_sequence: i32,
    epoch: i16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    epoch: i16,
    next_sequence: i32,
    /// By the broker's clock, as records may carry any time.
    seen_ms: i64,
    /// Oldest first: the last five that were written, and any that wait to be.
    batches: Vec<Remembered>,
}

impl ProducerState {
    /// The producer must send the batches from `end` on again.
    fn cut_back(&mut self, end: Offset) {
        while let Some(lost) = self.batches.pop_if(|batch| batch.base_offset >= end) {
            (self.epoch, self.next_sequence) = (lost.epoch, lost.base_sequence);
        }
    }
}

pub(crate) struct Producers {
    by_id: HashMap<ProducerId, ProducerState>,
    storage: Arc<Storage>,
}

impl Producers {
    pub fn new(storage: Arc<Storage>, saved: Vec<(ProducerId, ProducerState)>) -> Self {
        let by_id: HashMap<_, _> = saved.into_iter().collect();
        storage.producers.fetch_add(by_id.len(), Ordering::Relaxed);
        Self { by_id, storage }
    }

    /// The earlier batch that this one repeats, or `None` if it is the next one.
    #[inline]
    pub fn check(
        &self,
        producer: Producer,
        header: &BatchHeader,
        log_end: Offset,
    ) -> Result<Option<Remembered>, ErrorCode> {
        let expected = match self.by_id.get(&producer.id) {
            // Its state may have expired. But on a new log it cannot have, and a later sequence
            // means that an earlier batch was refused and is yet to be retried (KAFKA-15591).
            None if log_end > Offset(0) => return Ok(None),
            None => 0,
            Some(state) if producer.epoch < state.epoch => return Err(ErrorCode::InvalidProducerEpoch),
            Some(state) if producer.epoch > state.epoch => 0,
            Some(state) => {
                let this = (producer.epoch, producer.base_sequence, header.last_offset_delta);
                let same =
                    |batch: &&Remembered| (batch.epoch, batch.base_sequence, batch.last_offset_delta) == this;
                if let Some(original) = state.batches.iter().rfind(same) {
                    return Ok(Some(*original));
                }
                state.next_sequence
            }
        };
        if producer.base_sequence == expected { Ok(None) } else { Err(ErrorCode::OutOfOrderSequenceNumber) }
    }

    /// Takes note of a batch that has its offsets. Batches from `written` on may yet be lost.
    #[inline]
    pub fn record(&mut self, producer: Producer, header: &BatchHeader, written: Offset, now_ms: i64) {
        if !self.by_id.contains_key(&producer.id) {
            self.make_room(written);
        }
        let Producer { id, epoch, base_sequence } = producer;
        let new = || ProducerState { epoch, next_sequence: 0, seen_ms: now_ms, batches: Vec::new() };
        let state = self.by_id.entry(id).or_insert_with(new);
        let BatchHeader { base_offset, last_offset_delta, max_timestamp: timestamp, .. } = *header;
        state.batches.push(Remembered { base_offset, timestamp, last_offset_delta, base_sequence, epoch });
        // The new batch counts as one of the five. Should it be lost, it is one of those in flight.
        let settled = state.batches.partition_point(|batch| batch.base_offset < written);
        state.batches.drain(..settled.saturating_sub(REMEMBERED_BATCHES - 1));
        // Sequences wrap from 2^31 - 1 to 0.
        state.next_sequence = base_sequence.wrapping_add(last_offset_delta).wrapping_add(1) & i32::MAX;
        (state.epoch, state.seen_ms) = (epoch, now_ms);
    }

    /// Clients can invent producer ids, so past the limit the eighth that is longest silent goes.
    fn make_room(&mut self, written: Offset) {
        let total = self.storage.producers.fetch_add(1, Ordering::Relaxed);
        if total >= self.storage.max_producers && self.by_id.len() > ASSURED_PRODUCERS {
            let last = |state: &ProducerState| state.batches.last().map(|batch| batch.base_offset);
            let mut offsets: Vec<_> = self.by_id.values().map(last).collect();
            let cut = *offsets.select_nth_unstable(self.by_id.len() / 8).1;
            self.retain(|state| last(state) > cut || last(state) >= Some(written));
        }
    }

    /// Forgets the producers last seen before `cutoff_ms`. Returns whether there were any.
    pub fn expire(&mut self, cutoff_ms: i64) -> bool {
        self.retain(|state| state.seen_ms >= cutoff_ms) > 0
    }

    fn retain(&mut self, keep: impl Fn(&ProducerState) -> bool) -> usize {
        let before = self.by_id.len();
        self.by_id.retain(|_, state| keep(state));
        self.by_id.shrink_to(self.by_id.len() * 2);
        let forgotten = before - self.by_id.len();
        self.storage.producers.fetch_sub(forgotten, Ordering::Relaxed);
        forgotten
    }

    /// The batches from `end` on were not written.
    pub fn cut_back(&mut self, end: Offset) {
        self.by_id.values_mut().for_each(|state| state.cut_back(end));
    }

    /// The state as of `end`.
    pub fn snapshot(&self, end: Offset) -> Vec<(ProducerId, ProducerState)> {
        let mut states: Vec<_> = self.by_id.iter().map(|(&id, state)| (id, state.clone())).collect();
        states.iter_mut().for_each(|(_, state)| state.cut_back(end));
        states
    }

    /// Where each producer's last batch starts.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.by_id.values().filter_map(|state| Some(state.batches.last()?.base_offset))
    }
}

impl Drop for Producers {
    fn drop(&mut self) {
        self.storage.producers.fetch_sub(self.by_id.len(), Ordering::Relaxed);
    }
}
