//! What a log remembers of idempotent producers, to tell a retry from a new batch and from a gap.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use shardlog_wire::batch::{BatchHeader, Marker, Producer};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerId};

use crate::Storage;

/// Clients keep at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;
/// A producer that sends a batch has had answers for all but this many before it.
const UNANSWERED_BATCHES: usize = REMEMBERED_BATCHES - 1;
/// A list grows this long only while its batches wait to be written.
const LONG_LIST: usize = 16;
/// A log with no more producers than this never forgets one early, whatever other logs hold.
const ASSURED_PRODUCERS: usize = 1000;

/// A producer, as a log knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerInfo {
    pub id: ProducerId,
    pub epoch: i16,
    /// `None` if it has sent nothing in this epoch.
    pub last_sequence: Option<i32>,
    pub last_timestamp: i64,
    /// That of its last marker.
    pub coordinator_epoch: Option<LeaderEpoch>,
    pub transaction_start: Option<Offset>,
}

/// A batch, or a marker that began an epoch. That has the sequence -1, so 0 is due after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub base_offset: Offset,
    pub timestamp: i64,
    last_offset_delta: i32,
    base_sequence: i32,
    epoch: i16,
}

impl Remembered {
    fn new(producer: Producer, header: &BatchHeader) -> Self {
        let BatchHeader { base_offset, last_offset_delta, max_timestamp: timestamp, .. } = *header;
        Self {
            base_offset,
            timestamp,
            last_offset_delta,
            base_sequence: producer.base_sequence,
            epoch: producer.epoch,
        }
    }

    fn is_before(&self, end: Offset) -> bool {
        self.base_offset + self.last_offset_delta.into() < end
    }

    /// The epoch and the sequence that are due after it. Sequences wrap from 2^31 - 1 to 0.
    fn next(&self) -> (i16, i32) {
        (self.epoch, self.base_sequence.wrapping_add(self.last_offset_delta).wrapping_add(1) & i32::MAX)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    epoch: i16,
    next_sequence: i32,
    /// By the broker's clock, as records may carry any time.
    seen_ms: i64,
    /// Where its first batch starts, remembered or not.
    since: Offset,
    /// Oldest first: those that may yet be lost, and the ones that it could retry if they were.
    batches: Vec<Remembered>,
    /// Stored apart, as the first version of the checkpoint lacks it.
    #[serde(skip)]
    pub coordinator_epoch: Option<LeaderEpoch>,
}

impl ProducerState {
    /// The producer must send the batches from `end` on again. Returns whether there were any.
    fn cut_back(&mut self, end: Offset) -> bool {
        let kept = self.batches.partition_point(|batch| batch.is_before(end));
        let Some(lost) = self.batches.drain(kept..).next() else { return false };
        (self.epoch, self.next_sequence) =
            self.batches.last().map_or((lost.epoch, lost.base_sequence.max(0)), Remembered::next);
        true
    }

    /// The same for written batches. If too few are left to tell every retry, returns what to look
    /// for in the log.
    pub fn truncate(&mut self, end: Offset) -> Option<Earlier> {
        let before = self.batches.first()?.base_offset;
        let is_short = self.cut_back(end) && self.batches.len() < UNANSWERED_BATCHES && self.since < before;
        is_short.then(|| Earlier {
            offsets: self.since..before,
            wanted: REMEMBERED_BATCHES - self.batches.len(),
            found: Vec::new(),
        })
    }

    /// Returns whether anything is known of the producer now.
    pub fn recall(&mut self, earlier: Earlier) -> bool {
        self.batches.splice(..0, earlier.found);
        let Some(last) = self.batches.last() else { return false };
        (self.epoch, self.next_sequence) = last.next();
        true
    }

    /// Batches from `committed` on may be cut, but a producer that keeps to its limit has only five there.
    #[inline]
    fn forget_answered(&mut self, committed: Offset, written: Offset) {
        let before =
            |end, kept| self.batches.partition_point(|batch| batch.is_before(end)).saturating_sub(kept);
        let answered = before(committed, UNANSWERED_BATCHES)
            .max(before(written, UNANSWERED_BATCHES + REMEMBERED_BATCHES));
        self.batches.drain(..answered);
    }
}

/// A search for the last of a producer's batches that had been forgotten.
pub(crate) struct Earlier {
    offsets: Range<Offset>,
    wanted: usize,
    /// Oldest first.
    found: Vec<Remembered>,
}

impl Earlier {
    /// Takes note of one of the producer's batches. They may come in any order.
    pub fn offer(&mut self, producer: Producer, header: &BatchHeader) {
        if self.offsets.contains(&header.base_offset) && !header.is_control() {
            let at = self.found.partition_point(|batch| batch.base_offset < header.base_offset);
            self.found.insert(at, Remembered::new(producer, header));
            self.found.drain(..self.found.len().saturating_sub(self.wanted));
        }
    }

    /// Whether the search is over, once all batches from `offered_from` on have been offered.
    pub fn is_complete(&self, offered_from: Offset) -> bool {
        self.found.len() == self.wanted || offered_from <= self.offsets.start
    }
}

pub(crate) struct Producers {
    by_id: HashMap<ProducerId, ProducerState>,
    /// Those whose lists have grown long since the queue was last written.
    long: Vec<ProducerId>,
    storage: Arc<Storage>,
}

impl Producers {
    pub fn new(storage: Arc<Storage>, saved: Vec<(ProducerId, ProducerState)>) -> Self {
        let by_id: HashMap<_, _> = saved.into_iter().collect();
        storage.producers.fetch_add(by_id.len(), Ordering::Relaxed);
        Self { by_id, long: Vec::new(), storage }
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

    /// A producer's epoch, and that of the coordinator which wrote its last marker.
    #[inline]
    pub fn epochs_of(&self, id: ProducerId) -> Option<(i16, Option<LeaderEpoch>)> {
        let state = self.by_id.get(&id).filter(|state| !state.batches.is_empty())?;
        Some((state.epoch, state.coordinator_epoch))
    }

    /// Takes note of a batch that has its offsets. Batches from `committed` on may yet be cut, and
    /// those from `written` on may fail to be written.
    #[inline]
    pub fn record(
        &mut self,
        producer: Producer,
        (header, body): (&BatchHeader, &[u8]),
        committed: Offset,
        written: Offset,
        now_ms: i64,
    ) {
        if !self.by_id.contains_key(&producer.id) {
            self.make_room(written);
        }
        let (batch, since) = (Remembered::new(producer, header), header.base_offset);
        let state = self.by_id.entry(producer.id).or_insert_with(|| ProducerState {
            epoch: -1,
            next_sequence: 0,
            seen_ms: now_ms,
            since,
            batches: Vec::new(),
            coordinator_epoch: None,
        });
        if header.is_control() {
            let marker = Marker::read(header, body);
            state.coordinator_epoch = state.coordinator_epoch.max(marker.map(|it| it.coordinator_epoch));
            state.seen_ms = now_ms;
            // Within an epoch, sequences go on from one transaction to the next.
            if producer.epoch <= state.epoch {
                return;
            }
        }
        if state.batches.is_empty() {
            state.since = since;
        }
        state.forget_answered(committed, written);
        state.batches.push(batch);
        ((state.epoch, state.next_sequence), state.seen_ms) = (batch.next(), now_ms);
        if state.batches.len() == LONG_LIST {
            self.long.push(producer.id);
        }
    }

    /// Some or all of the queue has been written. One fetch may have brought a follower thousands of a producer's
    /// batches, and no later one need come to push them out.
    #[inline]
    pub fn shorten_lists(&mut self, committed: Offset, written: Offset) {
        self.long.retain(|id| {
            let Some(state) = self.by_id.get_mut(id) else { return false };
            let last = state.batches.pop();
            state.forget_answered(committed, written);
            state.batches.extend(last);
            state.batches.shrink_to(LONG_LIST);
            state.batches.len() >= LONG_LIST && last.is_some_and(|last| last.base_offset >= written)
        });
    }

    /// Clients can invent producer ids, so past the limit the eighth that is longest silent goes.
    fn make_room(&mut self, written: Offset) {
        let total = self.storage.producers.fetch_add(1, Ordering::Relaxed);
        if total >= self.storage.max_producers && self.by_id.len() > ASSURED_PRODUCERS {
            let last = |state: &ProducerState| state.batches.last().map(|batch| batch.base_offset);
            let mut offsets: Vec<_> = self.by_id.values().map(last).collect();
            let cut = *offsets.select_nth_unstable(self.by_id.len() / 8).1;
            self.retain(|_, state| last(state) > cut || last(state) >= Some(written));
        }
    }

    /// Forgets the producers last seen before `cutoff_ms`. Returns whether there were any.
    pub fn expire(&mut self, cutoff_ms: i64, is_needed: impl Fn(ProducerId) -> bool) -> bool {
        self.retain(|id, state| state.seen_ms >= cutoff_ms || is_needed(id)) > 0
    }

    fn retain(&mut self, keep: impl Fn(ProducerId, &ProducerState) -> bool) -> usize {
        let before = self.by_id.len();
        self.by_id.retain(|&id, state| keep(id, state));
        self.by_id.shrink_to(self.by_id.len() * 2);
        let forgotten = before - self.by_id.len();
        self.storage.producers.fetch_sub(forgotten, Ordering::Relaxed);
        forgotten
    }

    /// The batches from `end` on were not written.
    pub fn cut_back(&mut self, end: Offset) {
        self.by_id.values_mut().for_each(|state| _ = state.cut_back(end));
    }

    /// The state as of `end`.
    pub fn snapshot(&self, end: Offset) -> Vec<(ProducerId, ProducerState)> {
        let mut states: Vec<_> = self.by_id.iter().map(|(&id, state)| (id, state.clone())).collect();
        states.iter_mut().for_each(|(_, state)| _ = state.cut_back(end));
        states
    }

    pub fn describe(
        &self,
        transaction_start: impl Fn(ProducerId) -> Option<Offset>,
    ) -> impl Iterator<Item = ProducerInfo> {
        self.by_id.iter().map(move |(&id, state)| {
            let last = state.batches.last();
            ProducerInfo {
                id,
                epoch: state.epoch,
                last_sequence: last
                    .filter(|it| it.base_sequence >= 0)
                    .map(|it| it.next().1.wrapping_sub(1) & i32::MAX),
                last_timestamp: last.map_or(-1, |batch| batch.timestamp),
                coordinator_epoch: state.coordinator_epoch,
                transaction_start: transaction_start(id),
            }
        })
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
