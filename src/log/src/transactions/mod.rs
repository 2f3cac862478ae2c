//! What a log knows of transactions: which are open, and so its last stable offset, and which were aborted.
//!
//! All of it follows from the batches that have been written, so leaders, followers and recovery share one way of
//! learning it: [`Transactions::track`].

mod aborted;
mod append;
mod cut;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use aborted::{Aborted, AbortedIndex, Aborts, Unstored, check_aborted};
use serde::{Deserialize, Serialize};
use shardlog_wire::batch::{BatchHeader, Marker};
use shardlog_wire::{Offset, ProducerId};

use crate::segment::Segment;
use crate::{Log, Mark};

/// What a segment has to do with transactions. Checkpoints store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TransactionSummary {
    /// No transaction that has a batch or its marker here began before this. `None` if there is no such.
    pub since: Option<Offset>,
    /// How many of its markers abort.
    pub aborts: u32,
    /// None of them is after this.
    pub last_abort: Offset,
}

/// Checkpoints store it. Transactions are known by their first offsets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: BTreeMap<Offset, ProducerId>,
    by_producer: BTreeMap<ProducerId, Offset>,
    /// Those whose markers are not committed yet, in the order of those.
    ended: VecDeque<Ended>,
    /// Where the open and the ended ones begin. Compaction stays below, so the positions hold.
    unstable: BTreeMap<Offset, Mark>,
    /// The markers below this have been forgotten.
    settled: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Ended {
    producer: ProducerId,
    first: Offset,
    marker: Offset,
}

impl Transactions {
    /// Takes note of a batch that `segment` is about to take note of.
    #[inline]
    pub fn track(&mut self, segment: &mut Segment, header: &BatchHeader, body: &[u8]) {
        if header.is_transactional() {
            let earliest = self.open.keys().next().copied().unwrap_or(header.base_offset);
            // A segment that was cut may remember a later one.
            let since = segment.summary.transactions.since.get_or_insert(earliest);
            *since = earliest.min(*since);
            if let Some(aborted) = self.note(segment.summary.end_mark(), header, body) {
                segment.note_abort(aborted);
            }
        }
    }

    /// `place` is where a transactional batch starts. Returns the transaction that it aborts.
    fn note(&mut self, place: Mark, header: &BatchHeader, body: &[u8]) -> Option<Aborted> {
        let (producer, offset) = (header.producer()?.id, header.base_offset);
        if !header.is_control() {
            if *self.by_producer.entry(producer).or_insert(offset) == offset {
                self.open.insert(offset, producer);
                self.unstable.insert(offset, Mark { offset, ..place });
            }
            return None;
        }
        let (marker, first) = (Marker::read(header, body)?, self.by_producer.remove(&producer)?);
        self.open.remove(&first);
        self.ended.push_back(Ended { producer, first, marker: offset });
        let stable = self.open.keys().next().copied().unwrap_or(offset + 1);
        (!marker.commits).then_some(Aborted { producer, first, marker: offset, stable })
    }

    /// The high watermark has risen to `committed`.
    #[inline]
    pub fn settle(&mut self, committed: Offset) {
        while let Some(ended) = self.ended.pop_front_if(|ended| ended.marker < committed) {
            self.unstable.remove(&ended.first);
            self.settled = ended.marker + 1;
        }
    }

    pub fn first_unstable(&self) -> Option<Offset> {
        self.unstable.keys().next().copied()
    }

    #[inline]
    pub fn first_offset_of(&self, producer: ProducerId) -> Option<Offset> {
        self.by_producer.get(&producer).copied()
    }
}

impl Log {
    /// The last stable offset: every transaction that has a batch below it has a committed marker. It is at most
    /// the high watermark, and at least the start.
    #[inline]
    pub fn stable(&self) -> Mark {
        let committed = self.committed();
        match self.transactions.unstable.values().next() {
            Some(first) if first.offset < committed.offset => {
                Mark { offset: first.offset.max(self.start), ..*first }
            }
            _ => committed,
        }
    }
}
