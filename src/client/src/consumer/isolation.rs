//! What a consumer sees of transactions. A broker sends aborted records like any others, with a list of
//! their transactions, and leaves the filtering to the client.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use shardlog_wire::batch::Batch;

use crate::{Offset, ProducerId};

/// Which records of transactions are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// All, those of open and aborted transactions too.
    #[default]
    ReadUncommitted = 0,
    /// Only committed ones. A partition then ends at its last stable offset, where its oldest open
    /// transaction starts.
    ReadCommitted = 1,
}

/// The aborted transactions of one fetch of one partition.
#[derive(Debug, Default)]
pub(super) struct Aborted {
    /// First offsets that have not been reached, the nearest last.
    ahead: Vec<(Offset, ProducerId)>,
    /// Those that have begun, and whose markers are still to come.
    begun: BTreeSet<ProducerId>,
}

impl Aborted {
    pub fn new(transactions: impl IntoIterator<Item = (Offset, ProducerId)>) -> Self {
        let mut ahead = Vec::from_iter(transactions);
        ahead.sort_unstable_by_key(|&(first_offset, _)| Reverse(first_offset));
        Self { ahead, begun: BTreeSet::new() }
    }

    /// Whether a batch was aborted. Must be shown every batch, markers included, in order.
    pub fn covers(&mut self, batch: &Batch) -> bool {
        let header = &batch.header;
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else { return false };
        while let Some((_, id)) = self.ahead.pop_if(|(first, _)| *first <= header.last_offset()) {
            self.begun.insert(id);
        }
        if batch.marker().is_some_and(|marker| !marker.commits) {
            return self.begun.remove(&producer.id);
        }
        self.begun.contains(&producer.id)
    }
}
